"""All that decides an encoder's output besides its weights, and its place in a state dict."""

import copy
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from lista._core import storage
from lista._core.devices import Device
from lista._core.errors import InputError
from lista._core.storage import Tensors
from lista.encoders.preprocessing import Preprocessing
from lista.encoders.trainable import Trainable
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem

STATE_KEY = "definition"


class Definition(NamedTuple):
    """Not buffers: these define the problem, which `.half()` must not round."""

    description: dict[str, Any]
    dictionary: Tensor
    atom_weights: Tensor | None

    def tensors(self) -> Tensors:
        weights = {} if self.atom_weights is None else {"weights": self.atom_weights}
        return {"dictionary": self.dictionary} | weights

    def problem(self, device: Device) -> Problem:
        alpha, positive, l2 = (self.description[name] for name in ("alpha", "positive", "l2"))
        penalty = Penalty.create(alpha, positive, self.atom_weights, l2)
        return Problem.create(self.dictionary, penalty, device)

    def packed(self, **more: Any) -> Tensor:
        """As bytes, which any format for state dicts can hold."""
        text = json.dumps(self.description | more, sort_keys=True).encode()
        tensors = self.tensors() | {"description": _as_tensor(text)}
        return _as_tensor(safetensors.torch.save(tensors))

    @classmethod
    def unpacked(cls, packed: Tensor) -> "Definition":
        tensors = safetensors.torch.load(packed.cpu().numpy().tobytes())
        description = json.loads(tensors["description"].numpy().tobytes())
        return cls(description, tensors["dictionary"], tensors.get("weights"))


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _read_only(name: str, read: Callable[["DefinedModule"], Any]) -> Any:
    """A copy of a part of the definition: the weights were made for it, so it cannot change."""

    def refuse(module: "DefinedModule", value: object) -> None:
        raise AttributeError(f"an encoder's {name} cannot be changed; train or build another one")

    return property(read, refuse)


def _described(name: str) -> Any:
    return _read_only(name, lambda module: copy.deepcopy(module._definition.description[name]))


class DefinedModule(Trainable):
    """A module whose definition changes only together with all its weights, from a state dict."""

    preprocessing: Preprocessing
    _definition: Definition

    alpha, positive, l2 = _described("alpha"), _described("positive"), _described("l2")
    depth, options = _described("depth"), _described("options")
    dictionary = _read_only("dictionary", lambda module: module._atoms().clone())
    atom_weights = _read_only(
        "atom_weights", lambda module: copy.deepcopy(module._definition.atom_weights)
    )

    def _atoms(self) -> Tensor:
        """The definition's, unless they have been learned since."""
        raise NotImplementedError

    def _current(self) -> Definition:
        return self._definition._replace(dictionary=self._atoms().detach().cpu().double())

    def _define(self, definition: Definition) -> None:
        raise NotImplementedError

    def _convert(self, state: Tensors, options: dict[str, Any]) -> None:
        """Rewrite a state that holds the same network in another form."""

    def _save_to_state_dict(self, state: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        steps, projection = self.preprocessing.describe()
        state[prefix + STATE_KEY] = self._definition.packed(
            preprocessing=steps, projects=bool(projection)
        )

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:  # type: ignore[override]
        """torch then hands the children their part of `state`, as it is left here."""
        *_, errors = rest
        given = {key[len(prefix) :]: state.pop(key) for key in [*state] if key.startswith(prefix)}
        try:
            if given:  # a larger model's checkpoint may leave the encoder out
                self._take_definition(given)
        except (*storage.UNUSABLE, safetensors.SafetensorError) as error:
            errors.append(f"The state does not fit this {self.arch} encoder: {error}")
            given = self.state_dict()  # so that nothing changes
        state.update({prefix + name: given[name] for name in given if name != STATE_KEY})
        super()._load_from_state_dict(state, prefix, *rest)

    def _take_definition(self, state: Tensors) -> None:
        if STATE_KEY not in state:
            raise InputError(
                f"it has no `{STATE_KEY}`, so its scales and its lasso are unknown; to set weights "
                "alone, load `encoder.state_dict() | weights`"
            )
        definition = Definition.unpacked(state[STATE_KEY])
        description = definition.description
        if description["arch"] != self.arch:
            raise InputError(f"it is that of the architecture {description['arch']}")
        projection = {k: v.clone() for k, v in storage.section("preprocessing", state).items()}
        preprocessing = Preprocessing.restore(description["preprocessing"], projection)
        if bool(projection) != description.pop("projects"):
            raise InputError("its preprocessing.projection is missing, or is another encoder's")
        self._convert(state, description["options"])
        for part, remedy in ("slopes", "alpha=(low, high)"), ("learned_atoms", "learn_dictionary"):
            if storage.section(part, state) and not getattr(self, part):
                raise InputError(f"it has {part}; load it into an encoder built with {remedy}")
        for name, own in self.state_dict().items():
            fits = name in state and state[name].shape == own.shape
            if not fits and name != STATE_KEY and not name.startswith("preprocessing."):
                raise InputError(f"it has no {name} of the shape {tuple(own.shape)}")
        self._define(definition)
        self.preprocessing = preprocessing.to(next(self.parameters()).device)
