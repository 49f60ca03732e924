"""Sparse coding on PyTorch: certified solvers, learned encoders and the SRC classifier."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lista._core.errors import ConvergenceWarning as ConvergenceWarning
    from lista._core.errors import InputError as InputError
    from lista._core.errors import ZeroCodesWarning as ZeroCodesWarning
    from lista._core.patches import from_patches as from_patches
    from lista._core.patches import to_patches as to_patches
    from lista.data.folders import load_images as load_images
    from lista.encoders import Encoder as Encoder
    from lista.encoders import load_encoder as load_encoder
    from lista.encoders.denoiser import Denoiser as Denoiser
    from lista.encoders.denoiser import load_denoiser as load_denoiser
    from lista.estimators.sparse_coder import SparseCoder as SparseCoder
    from lista.estimators.src.classifier import SRC as SRC
    from lista.estimators.src.classifier import Recognition as Recognition
    from lista.estimators.src.classifier import load_classifier as load_classifier
    from lista.problem.convolution import Convolution as Convolution
    from lista.problem.dictionary import Dictionary as Dictionary
    from lista.problem.recent import clear_cache as clear_cache
    from lista.solvers.omp import Pursuit as Pursuit
    from lista.solvers.omp import omp as omp
    from lista.solvers.solution import Solution as Solution
    from lista.solvers.solve import solve as solve
    from lista.training.denoising import train_denoiser as train_denoiser
    from lista.training.dictionary import learn_dictionary as learn_dictionary
    from lista.training.encoder import train_encoder as train_encoder

__version__ = "0.4.1"

# Names load on first use, so that `lista --help` need not import torch.
_HOMES = {
    "ConvergenceWarning": "_core.errors",
    "InputError": "_core.errors",
    "Solution": "solvers.solution",
    "ZeroCodesWarning": "_core.errors",
    "clear_cache": "problem.recent",
    "Dictionary": "problem.dictionary",
    "Convolution": "problem.convolution",
    "to_patches": "_core.patches",
    "from_patches": "_core.patches",
    "Denoiser": "encoders.denoiser",
    "load_denoiser": "encoders.denoiser",
    "train_denoiser": "training.denoising",
    "learn_dictionary": "training.dictionary",
    "Encoder": "encoders",
    "load_encoder": "encoders",
    "train_encoder": "training.encoder",
    "SRC": "estimators.src.classifier",
    "Recognition": "estimators.src.classifier",
    "load_classifier": "estimators.src.classifier",
    "load_images": "data.folders",
    "SparseCoder": "estimators.sparse_coder",
    "omp": "solvers.omp",
    "Pursuit": "solvers.omp",
    "solve": "solvers.solve",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lista' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"lista.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
