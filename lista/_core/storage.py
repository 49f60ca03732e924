"""The safetensors container that holds every model and checkpoint."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from lista._core.atomic import PathLike, write_atomically
from lista._core.errors import InputError

FORMAT_VERSION = 3
Tensors = dict[str, Tensor]
UNUSABLE = LookupError, TypeError, ValueError, RuntimeError, AttributeError


def _checksum(description: str, tensors: Tensors) -> str:
    total = zlib.crc32(description.encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, total)
    return str(total)


@contextmanager
def checked(kind: str) -> Iterator[None]:
    """Surrounds a trial of loading what is about to be saved."""
    try:
        yield
    except UNUSABLE as error:
        raise InputError(
            f"this {kind} would not load again, so it was not saved: {error}"
        ) from error


def as_loaded(description: dict[str, Any], tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """What `load` would give for them."""
    return json.loads(json.dumps(description)), {k: v.detach().cpu() for k, v in tensors.items()}


def save(
    path: PathLike, kind: str, description: dict[str, Any], tensors: Tensors, private: bool = False
) -> None:
    tensors = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    text = json.dumps(description, sort_keys=True)
    metadata = {
        "format": "lista",
        "format_version": str(FORMAT_VERSION),
        "kind": kind,
        "description": text,
        "crc32": _checksum(text, tensors),
    }
    write_atomically(path, safetensors.torch.save(tensors, metadata), private)


@contextmanager
def load(path: PathLike, kind: str) -> Iterator[tuple[dict[str, Any], Tensors]]:
    """A file's description and tensors. If they prove unusable, the error names the file."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no {kind} file at {path}")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _check_header(path, kind, metadata)
            names = file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is truncated, or is not a safetensors file: {error}") from None
    if metadata.get("crc32") != _checksum(metadata.get("description", ""), tensors):
        raise InputError(f"{path} is damaged: its checksum does not match")
    try:
        yield json.loads(metadata["description"]), tensors
    except UNUSABLE as error:
        raise InputError(f"{path} does not hold a usable {kind}: {error}") from error


def _check_header(path: PathLike, kind: str, metadata: dict[str, str]) -> None:
    version = metadata.get("format_version", "")
    if metadata.get("format") != "lista" or not version.isdecimal():
        raise InputError(f"{path} is a safetensors file, but lista did not write it")
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} "
            "that this lista reads: upgrade lista"
        )
    if metadata.get("kind") != kind:
        raise InputError(f"{path} holds a model of the kind {metadata.get('kind')}, not {kind}")


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Tensors) -> Tensors:
    """The inverse of `prefixed`."""
    start = len(prefix) + 1
    return {name[start:]: value for name, value in tensors.items() if name[:start] == f"{prefix}."}
