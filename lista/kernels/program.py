"""Record an encoder's layers once, as steps for a kernel, if they use nothing but `Layers`.

A program holds no weights, only where to find them: each run reads them afresh, unless `frozen`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from lista._core.errors import InputError
from lista.kernels.layers import MAX_TERMS

LINEAR, MIX, SELECT, DESCEND = range(4)

Unroll = Callable[..., Tensor]  # from layers, signals and weights to codes


class _StandIn:
    """In place of a tensor. It has no entries, so any code that asks about them fails."""

    __bool__ = __eq__ = None  # type: ignore[assignment]


class _Value(_StandIn):
    def __init__(self, number: int, width: int) -> None:
        self.number, self.width = number, width


class _Weight(_StandIn):
    """A weight's name and shape, and which of its layers is meant."""

    def __init__(self, name: str, shape: tuple[int, ...], layer: int = 0) -> None:
        self.name, self.shape, self.layer = name, shape, layer

    def __getitem__(self, layer: int) -> "_Weight":
        place = self.layer * self.shape[0] + range(self.shape[0])[layer]
        return _Weight(self.name, self.shape[1:], place)

    def unbind(self) -> list["_Weight"]:
        return [self[layer] for layer in range(self.shape[0])]


_Term = tuple[_Weight | float, _Value]


def _require(condition: bool) -> None:
    # The kernel checks no bounds, so nothing may reach it that torch would have refused.
    if not condition:
        raise ValueError("the kernels have no such operation")


class _Recorder:
    """Has the methods of `Layers`, but only writes each call down."""

    def __init__(self, positive: bool) -> None:
        self.positive = positive
        self.steps: list[dict[str, Any]] = []
        self.matrices: dict[str, int] = {}
        self.vectors: dict[str, int] = {}
        self.table: dict[tuple[float, float, int], int] = {}
        self.n_values, self.products, self.entries = 1, 0, 0

    def _emit(self, operation: int, width: int, inputs: list[_Value], **fields: Any) -> Any:
        outputs = [self.n_values, self.n_values + 1]
        self.n_values, self.entries = self.n_values + 2, self.entries + width
        numbers = [value.number for value in inputs]
        step = {"operation": operation, "width": width, "inputs": numbers, "outputs": outputs}
        self.steps.append(step | fields)
        return [_Value(number, width) for number in outputs]

    def _matrix(self, weight: _Weight, value: _Value) -> list[int]:
        _require(len(weight.shape) == 2 and weight.shape[0] == value.width)
        return [self.matrices.setdefault(weight.name, len(self.matrices)), weight.layer]

    def _vector(self, weight: _Weight | float, width: int) -> int:
        if isinstance(weight, float | int):
            return self.table.setdefault((-1, weight, width), len(self.table))
        _require(weight.shape in ((1,), (width,)))
        source = self.vectors.setdefault(weight.name, len(self.vectors))
        return self.table.setdefault((source, weight.layer, width), len(self.table))

    def linear(self, value: _Value, matrix: _Weight) -> _Value:
        place, width = self._matrix(matrix, value), matrix.shape[1]
        self.products += value.width * width
        return self._emit(LINEAR, width, [value], matrix=place)[0]

    def mix(self, *terms: _Term) -> _Value:
        return self.shrink(*terms, thresholds=0.0)[0]

    def shrink(
        self, *terms: _Term, thresholds: _Weight | float, blend: tuple[_Weight, ...] = ()
    ) -> tuple[_Value, _Value]:
        values = [value for _, value in terms]
        width = values[0].width
        _require(all(value.width == width for value in values))
        _require(len(terms) <= MAX_TERMS and len(blend) <= 2)
        return self._emit(
            MIX,
            width,
            values,
            factors=[self._vector(factor, width) for factor, _ in terms],
            thresholds=self._vector(thresholds, width),
            blend=[self._vector(factor, width) for factor in blend],
        )

    def select(
        self, value: _Value, thresholds: _Weight, keep: int = 0, noise: _Value | None = None
    ) -> _Value:
        _require(noise is None or noise.width == value.width)
        inputs, row = (
            [value] if noise is None else [value, noise],
            self._vector(thresholds, value.width),
        )
        return self._emit(SELECT, value.width, inputs, thresholds=row, count=keep)[0]

    def descend(self, drive: _Value, coupling: _Weight, thresholds: _Weight, steps: int) -> _Value:
        place, row = self._matrix(coupling, drive), self._vector(thresholds, drive.width)
        _require(coupling.shape[1] == drive.width)
        self.entries += 2 * steps * drive.width
        fields = {"matrix": place, "thresholds": row, "count": steps}
        return self._emit(DESCEND, drive.width, [drive], **fields)[0]


class Program(NamedTuple):
    unroll: Unroll
    positive: bool
    recorded: _Recorder
    result: _Value
    layouts: dict[Any, Any]  # kernels keep their own here
    frozen: bool = False  # its weights never change, so kernels may keep their layouts too


def record(
    unroll: Unroll, shapes: dict[str, tuple[int, ...]], n_features: int, positive: bool
) -> Program | None:
    """None where `unroll` does more than the kernels can, so that only torch can run it."""
    recorder = _Recorder(positive)
    weights = {name: _Weight(name, shape) for name, shape in shapes.items()}
    try:
        result: Any = unroll(recorder, _Value(0, n_features), weights)
        _require(result.number in recorder.steps[-1]["outputs"])
    except InputError:
        raise
    except Exception:  # if the code is at fault, torch will say so
        return None
    return Program(unroll, positive, recorder, result, {})
