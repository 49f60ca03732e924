"""Sparse coding on PyTorch: certified solvers, learned encoders and the SRC classifier."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lista.atoms import clear_cache as clear_cache
    from lista.classifier.src import SRC as SRC
    from lista.classifier.src import Recognition as Recognition
    from lista.classifier.src import load_classifier as load_classifier
    from lista.data.folders import load_images as load_images
    from lista.dictionary import learn_dictionary as learn_dictionary
    from lista.encoders import Encoder as Encoder
    from lista.encoders import load_encoder as load_encoder
    from lista.errors import ConvergenceWarning as ConvergenceWarning
    from lista.errors import InputError as InputError
    from lista.errors import ZeroCodesWarning as ZeroCodesWarning
    from lista.solvers.driver import solve as solve
    from lista.solvers.solution import Solution as Solution
    from lista.training.train import train_encoder as train_encoder
    from lista.transformer import SparseCoder as SparseCoder

__version__ = "0.2.0"

# Names load on first use, so that `lista --help` need not import torch.
_HOMES = {
    "ConvergenceWarning": "errors",
    "InputError": "errors",
    "Solution": "solvers.solution",
    "ZeroCodesWarning": "errors",
    "clear_cache": "atoms",
    "learn_dictionary": "dictionary",
    "Encoder": "encoders",
    "load_encoder": "encoders",
    "train_encoder": "training.train",
    "SRC": "classifier.src",
    "Recognition": "classifier.src",
    "load_classifier": "classifier.src",
    "load_images": "data.folders",
    "SparseCoder": "transformer",
    "solve": "solvers.driver",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lista' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"lista.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
