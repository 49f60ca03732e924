"""How close an encoder comes to the teacher, beside ISTA and FISTA at the same depth."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista.encoders import Encoder
from lista.solvers.batch import Batch, Stopping
from lista.solvers.driver import solve_rows
from lista.training.stages import teacher_codes

MAX_DEPTHS = 17


class Evaluation(NamedTuple):
    signals: Tensor  # preprocessed
    optimal: Tensor
    codes: Tensor
    depths: list[int]
    errors: dict[str, list[float]]  # at each of the depths
    metrics: dict[str, float]


def code_error(codes: Tensor, optimal: Tensor) -> Tensor:
    """The mean over rows of the squared distance."""
    return (codes.double() - optimal).square().sum(-1).mean()


def _best_rate(work: Callable[[], object], rows: Tensor) -> float:
    seconds: list[float] = []
    while len(seconds) < 2 or (sum(seconds) < 0.1 and len(seconds) < 50):
        start = time.perf_counter()
        work()
        if rows.is_cuda:
            torch.cuda.synchronize(rows.device)
        seconds.append(time.perf_counter() - start)
    return len(rows) / min(seconds)


@torch.no_grad()
def evaluate(encoder: Encoder, x: Tensor) -> Evaluation:
    signals, problem = encoder.preprocessing(x), encoder.problem(x.device)
    (optimal, _), codes = teacher_codes(problem, signals), encoder(x)
    depths = np.unique(np.linspace(0, encoder.depth, MAX_DEPTHS).round().astype(int)).tolist()

    def at(name: str, depth: int) -> Tensor:
        if name == "learned":
            return encoder.codes_at(x, depth)
        return solve_rows(problem, Batch(signals), x.dtype, Stopping(0, depth + 1), name)[0]

    names = "learned", "ista", "fista"
    errors = {
        name: [float(code_error(at(name, depth), optimal)) for depth in depths] for name in names
    }
    metrics = {f"code_error_{name}": values[-1] for name, values in errors.items()}
    for name, found in ("learned", codes), ("teacher", optimal):
        metrics[f"objective_{name}"] = float(
            problem.objective(signals.double(), found.double()).mean()
        )
        metrics[f"nonzero_share_{name}"] = float((found != 0).double().mean())
    for name in names:
        work = partial(encoder, x) if name == "learned" else partial(at, name, encoder.depth)
        metrics[f"rows_per_second_{name}"] = _best_rate(work, x)
    metrics["rows_per_second_teacher"] = _best_rate(lambda: teacher_codes(problem, signals), x)
    return Evaluation(signals, optimal, codes, depths, errors, metrics)
