"""How close an encoder comes to the teacher, beside ISTA and FISTA at the same depth."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lista._core.timing import best_of
from lista.encoders import Encoder
from lista.training.stages import teacher_codes
from lista.training.train import Recipe

MAX_DEPTHS, EVALUATION_ROWS = 17, 2048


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


@torch.no_grad()
def evaluate(encoder: Encoder, x: Tensor, true_codes: Tensor | None = None) -> Evaluation:
    """Errors are distances to the `true_codes`, or else to the teacher's."""
    signals, problem = encoder.preprocessing(x), encoder.problem(x.device)
    (exact, _), codes = teacher_codes(problem, signals), encoder(x)
    optimal = exact if true_codes is None else true_codes
    depths = np.unique(np.linspace(0, encoder.depth, MAX_DEPTHS).round().astype(int)).tolist()

    # On the same kernels as the encoder, so that the speeds compare methods and not code.
    networks, scale = {"learned": encoder}, 1 / encoder.network.scales[0]
    for name, arch in ("ista", "lista"), ("fista", "lfista"):
        networks[name] = Recipe(arch, encoder.depth).parent(problem, signals, scale).eval()
        networks[name].preprocessing = encoder.preprocessing
    errors, metrics, size = {}, {}, float(code_error(0 * optimal, optimal))
    for name, network in networks.items():
        errors[name] = [float(code_error(network.codes_at(x, at), optimal)) for at in depths]
        metrics[f"code_error_{name}"] = errors[name][-1]
        metrics[f"relative_code_error_{name}"] = errors[name][-1] / (size or 1)
    coders: dict[str, Callable[[Tensor], Tensor]] = {**networks}
    coders["teacher"] = lambda x: teacher_codes(problem, encoder.preprocessing(x))[0]
    for name, coder in coders.items():
        found = exact if name == "teacher" else coder(x)
        objectives = problem.objective(signals.double(), found.double())
        metrics[f"objective_{name}"] = float(objectives.mean())
        metrics[f"nonzero_share_{name}"] = float((found != 0).double().mean())
        metrics[f"rows_per_second_{name}"] = len(x) / best_of(partial(coder, x), 0.1).seconds
        if true_codes is not None:
            error = metrics[f"code_error_{name}"] = float(code_error(found, true_codes))
            relative = metrics[f"relative_code_error_{name}"] = error / (size or 1)
            metrics[f"nmse_db_{name}"] = 10 * math.log10(max(relative, 1e-30))
    return Evaluation(signals, optimal, codes, depths, errors, metrics)


def described(encoder: Encoder) -> dict[str, Any]:
    sizes = {"depth": encoder.depth, "n_atoms": len(encoder.dictionary)}
    return {"arch": encoder.arch} | sizes | {"alpha": encoder.alpha}
