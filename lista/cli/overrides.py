"""Command-line words: quote paths for Hydra's grammar, and explain the mistyped ones."""

import dataclasses
import difflib
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from lista._core.errors import InputError
from lista.data.dataset import LABEL_FILES

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = next(
    path for path in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if path.is_dir()
)

PATH_OPTIONS = {
    *("data.path", "dictionary.path", "resume", "cache", "hydra.run.dir", "hydra.sweep.dir"),
    *("model", "input", "output", "explain"),
}
NAME_OPTIONS = {"data.labels", "data.drop", "data.keep", "data.exclude", "data.variable"}
OPEN_OPTIONS = ("hydra.", "hydra/", "encoder.options.")  # checked by Hydra, or by the encoder
SWEEP_FLAGS = {"-m", "--multirun"}
CONFIG_FLAGS = ("--config-", "-cd", "-cp", "-cn")


def quoted(path: str) -> str:
    literal = path.replace("${", r"\${") if os.path.exists(path) else path
    return QuotedString(literal, Quote.single).with_quotes()


def _as_names(value: str, sweeping: bool) -> str:
    """Quote a column's or variable's name, or a list of them, where Hydra would stumble."""
    with suppress(HydraException):
        if (
            sweeping
            or not OverridesParser.create().parse_override(f"x={value}").is_sweep_override()
        ):
            return value
    if value.startswith("[") and value.endswith("]"):
        return f"[{','.join(_as_names(name.strip(), False) for name in value[1:-1].split(','))}]"
    return quoted(value)


def _option_names(schema: type, prefix: str = "") -> list[str]:
    names = []
    for field in dataclasses.fields(schema):
        names.append(prefix + field.name)
        if isinstance(field.type, type) and dataclasses.is_dataclass(field.type):
            names += _option_names(field.type, f"{prefix}{field.name}.")
    return names


def _unknown(kind: str, name: str, valid: Collection[str], close: Collection[str]) -> InputError:
    guess = difflib.get_close_matches(name, close, 1)
    hint = f" Did you mean {guess[0]}?" if guess else ""
    return InputError(f"there is no {kind} {name}.{hint} The choices are: {', '.join(valid)}")


def prepare(words: list[str], schema: type, has_groups: bool) -> list[str]:
    """The words as Hydra needs them. With a config folder of the user's own, Hydra checks them."""
    groups = {
        folder.name: sorted(file.stem for file in folder.glob("*.yaml"))
        for folder in CONFIGS.iterdir()
        if has_groups and folder.is_dir()
    }
    names, sweeping = _option_names(schema), bool(SWEEP_FLAGS & set(words))
    checked, prepared = not any(word.startswith(CONFIG_FLAGS) for word in words), []
    for word in words:
        key, equals, value = word.partition("=")
        name = key.lstrip("+~")
        is_path = name in PATH_OPTIONS or (
            name == "data.labels" and value.lower().endswith(LABEL_FILES)
        )
        if not equals or key.startswith("-"):
            pass
        elif is_path and name in (*names, "hydra.run.dir", "hydra.sweep.dir"):
            is_sweep = sweeping and "," in value and not os.path.exists(value)
            is_quoted = value.startswith(("'", '"')) and value.endswith(value[0])
            if value != "null" and not is_sweep and not is_quoted:
                word = f"{key}={quoted(value)}"
        elif name in groups:
            for choice in value.split(",") if checked and "(" not in value else ():
                if choice not in groups[name]:
                    raise _unknown(name, choice, groups[name], groups[name])
            word = f"+experiment={value}" if name == "experiment" else word
        elif name in NAME_OPTIONS and name in names:
            word = f"{key}={_as_names(value, sweeping and value.isascii())}"
        elif name in names:
            word = word if value.isascii() or value[0] in "'\"[" else f"{key}={quoted(value)}"
        elif checked and not name.startswith(OPEN_OPTIONS):
            section = name.rpartition(".")[0] if name.rpartition(".")[0] in names else ""
            siblings = [other for other in names if other.rpartition(".")[0] == section]
            raise _unknown("option", name, siblings, [*names, *groups])
        prepared.append(word)
    # Hydra wants its flags apart from the overrides.
    return sorted(prepared, key=lambda word: "=" not in word or word.startswith("-"))
