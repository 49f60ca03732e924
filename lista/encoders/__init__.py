"""Learned encoders. Each module here defines one architecture, and is found by being here."""

import importlib
import pkgutil
from typing import Any

from lista.encoders.base import ARCHITECTURES, Encoder, load_encoder

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["ARCHITECTURES", "Encoder", "load_encoder"]


def __getattr__(name: str) -> Any:
    for architecture in ARCHITECTURES.values():
        if architecture.__name__ == name:
            return architecture
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
