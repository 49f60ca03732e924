"""How close an encoder comes to the teacher, beside ISTA and FISTA at the same depth."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista.encoders import Encoder
from lista.problem.problem import Problem
from lista.training.stages import teacher_codes
from lista.training.train import Recipe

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

    # On the same kernels as the encoder, so that the speeds compare methods and not code.
    networks = {"learned": encoder, "ista": _parent("lista", encoder, problem, signals)}
    networks["fista"] = _parent("lfista", encoder, problem, signals)
    errors, metrics, size = {}, {}, float(code_error(0 * optimal, optimal))
    for name, network in networks.items():
        errors[name] = [float(code_error(network.codes_at(x, at), optimal)) for at in depths]
        metrics[f"code_error_{name}"] = errors[name][-1]
        metrics[f"relative_code_error_{name}"] = errors[name][-1] / (size or 1)
    coders: dict[str, Callable[[Tensor], Tensor]] = {**networks}
    coders["teacher"] = lambda x: teacher_codes(problem, encoder.preprocessing(x))[0]
    for name, coder in coders.items():
        found = optimal if name == "teacher" else coder(x)
        objectives = problem.objective(signals.double(), found.double())
        metrics[f"objective_{name}"] = float(objectives.mean())
        metrics[f"nonzero_share_{name}"] = float((found != 0).double().mean())
        metrics[f"rows_per_second_{name}"] = _best_rate(partial(coder, x), x)
    return Evaluation(signals, optimal, codes, depths, errors, metrics)


def _parent(arch: str, encoder: Encoder, problem: Problem, signals: Tensor) -> Encoder:
    """The iteration that `arch` unrolls, with the encoder's depth and preprocessing."""
    recipe = Recipe(arch, encoder.depth)
    (options,) = recipe.candidates(problem, signals)
    network = recipe.build(problem, options, 1 / encoder.network.scales[0])
    network.preprocessing = encoder.preprocessing
    return network.eval()
