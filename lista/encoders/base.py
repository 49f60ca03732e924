"""What all encoders share: scaling, the forward pass, certificates and the model file."""

import inspect
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from lista._core import checks, storage
from lista._core.atomic import PathLike
from lista._core.conversion import ArrayLike, float_type, to_tensor
from lista._core.devices import CPU, Device
from lista._core.errors import InputError
from lista._core.memory import require_room
from lista._core.norms import row_scales
from lista._core.storage import Tensors
from lista.encoders.definition import DefinedModule, Definition
from lista.encoders.inference import Network
from lista.encoders.preprocessing import Preprocessing
from lista.kernels.cpu.program import Program
from lista.kernels.layers import Layers, Value, Weight
from lista.problem.dictionary import cached_atoms
from lista.problem.problem import Problem
from lista.solvers.driver import DEFAULT_TOL, slab_height, solve
from lista.solvers.solution import Solution

Weights = dict[str, Weight]
ARCHITECTURES: dict[str, type["Encoder"]] = {}
MAX_DEPTH = 10_000
BYTES_TO_BUILD = 24  # a weight: twice in float64, then twice in float32


class Encoder(DefinedModule):
    """A network from signals (..., n_features) to codes (..., n_atoms), in the input's type.

    Untrained, an encoder of depth d is d + 1 steps of its parent iteration.

    Args:
        dictionary, alpha, positive, weights, l2: The lasso, as for `lista.solve`.
        depth: The number of layers after the first shrinkage.
        signal_scale: About the norm of a signal. The layers see data near 1, whatever it is.
        options: Those of the architecture.

    An architecture gives `start`, `unroll`, `step_sizes`, `derive`, and perhaps `candidates`.
    """

    fixed: ClassVar[tuple[str, ...]] = ()  # the tensors from `start` that are not learned
    portable: ClassVar[tuple[str, ...]] = ()  # the learned ones that suit any like dictionary
    # A special case with few numbers, and its options. Training tunes it first, to `adopt` it.
    tied: ClassVar[tuple[type["Encoder"], dict[str, Any]] | None] = None

    def __init_subclass__(cls) -> None:
        if "arch" in vars(cls):
            ARCHITECTURES[cls.arch] = cls

    @staticmethod
    def start(problem: Problem, depth: int, *args: Any, **options: Any) -> Tensors:
        """The untrained tensors. Its keyword parameters are the architecture's options."""
        raise NotImplementedError

    def derive(self) -> Tensors:
        """The weights that `unroll` reads, from the tensors that are learned."""
        raise NotImplementedError

    @staticmethod
    def unroll(layers: Layers, x: Value, weights: Weights, depth: int, **options: Any) -> Value:
        raise NotImplementedError

    def step_sizes(self) -> dict[str, float]:
        """For each parameter, how far an optimiser's step may move an entry."""
        raise NotImplementedError

    @staticmethod
    def candidates(problem: Problem, signals: Tensor) -> list[dict[str, Any]]:
        """Options that are worth comparing, untrained, on these signals."""
        return [{}]

    @staticmethod
    def n_weights(n_atoms: int, n_features: int, depth: int, **options: Any) -> int:
        """About how many numbers `start` makes."""
        return n_atoms * (4 * n_features + 6 * depth)

    def adopt(self, tied: Any) -> None:
        """Take the weights that make this network equal one of its `tied` kind."""
        raise NotImplementedError

    def __init__(
        self,
        dictionary: ArrayLike,
        alpha: float,
        depth: int = 7,
        *,
        positive: bool = False,
        weights: ArrayLike | None = None,
        l2: float = 0.0,
        signal_scale: float | None = None,
        **options: Any,
    ) -> None:
        problem = Problem.create(
            dictionary, alpha, positive=positive, weights=weights, l2=l2, device="cpu"
        )
        depth, options = self.check(depth, options)
        n_atoms, n_features = problem.dictionary.shape
        job = f"{self.arch} of depth {depth} on {n_atoms:,} atoms"
        size = BYTES_TO_BUILD * self.n_weights(n_atoms, n_features, depth, **options)
        require_room(size, job, "take fewer atoms, a lower depth or another arch")
        # A little over the norm, so that unit atoms get the scale 1 however they were rounded.
        atom_scale = float(row_scales(1.01 * problem.atoms.norms.median()[None]))
        if signal_scale is None:
            signal_scale = problem.alpha / atom_scale
        signal_scale = checks.number(signal_scale, "signal_scale")
        atoms = problem.atoms
        if atom_scale != 1:
            ridge = atoms.l2 / atom_scale / atom_scale
            atoms = cached_atoms(problem.dictionary / atom_scale, ridge, CPU)
        scaled = problem._replace(atoms=atoms, alpha=problem.alpha / atom_scale / signal_scale)
        description = {
            "arch": self.arch,
            "depth": depth,
            "options": options,
            "alpha": problem.alpha,
            "positive": problem.positive,
            "l2": problem.atoms.l2,
            "scales": [1 / signal_scale, signal_scale / atom_scale],
        }
        started = self.start(scaled, depth, **options)
        tensors = {name: value.float().contiguous().clone() for name, value in started.items()}
        tensors = storage.prefixed("network", tensors) | {"dictionary": problem.dictionary.clone()}
        if problem.weights is not None:
            tensors["weights"] = problem.weights.clone()
        self._assemble(description, tensors)

    @classmethod
    def default_options(cls) -> dict[str, Any]:
        known = list(inspect.signature(cls.start).parameters.values())[2:]
        return {parameter.name: parameter.default for parameter in known}

    @classmethod
    def check(cls, depth: int, options: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        """The depth, and the options with their defaults."""
        if checks.count(depth, "depth", 0) > MAX_DEPTH:
            raise InputError(f"depth must be at most {MAX_DEPTH}, not {depth}")
        defaults = cls.default_options()
        if unknown := set(options) - set(defaults):
            valid = ", ".join(defaults) or "none"
            raise InputError(f"{cls.arch} has no option {min(unknown)}; its options are: {valid}")
        plain = {k: v.item() if hasattr(v, "item") else v for k, v in options.items()}
        return int(depth), defaults | plain

    def _assemble(self, description: dict[str, Any], tensors: Tensors) -> None:
        super().__init__()
        self._define(Definition(description, tensors["dictionary"], tensors.get("weights")))
        self.preprocessing = Preprocessing(tensors["dictionary"].shape[1])
        self._tensor_names = sorted(own := storage.section("network", tensors))
        for name in self._tensor_names:
            if name in self.fixed:
                self.register_buffer(name, own[name])
            else:
                self.register_parameter(name, nn.Parameter(own[name]))

    def _define(self, definition: Definition) -> None:
        description = definition.description
        depth, options = self.check(description["depth"], description["options"])
        scales = [float(scale) for scale in description["scales"]]
        self.network = Network(self.unroll, depth, options, description["positive"], scales)
        self._definition = definition._replace(description=description | {"options": options})

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # the tensors from `start`

    def _prepare(self, x: ArrayLike) -> Tensor:
        if not isinstance(x, Tensor):
            rows = checks.as_real(x, "x")
            x = to_tensor(rows, float_type(rows), next(self.parameters()).device)
        elif x.is_complex():
            raise InputError("x holds complex numbers; only real ones are supported")
        elif not x.is_floating_point():
            x = x.double()
        preprocessing = self.preprocessing
        if not torch.jit.is_tracing():
            checks.require_features(x, preprocessing.n_inputs)
        return x if preprocessing.is_identity else preprocessing(x)

    def forward(self, x: ArrayLike) -> Tensor:
        x = self._prepare(x)
        if x.ndim == 2:
            codes = self.network(x, self.derive(), self.training)
        else:
            codes = self.network(x.reshape(-1, x.shape[-1]), self.derive(), self.training)
            codes = codes.reshape(*x.shape[:-1], codes.shape[-1])
        return codes if codes.dtype == x.dtype else codes.to(x.dtype)

    def codes_at(self, x: Tensor, depth: int) -> Tensor:
        """The codes of rows if the network stopped after `depth` of its layers."""
        if checks.count(depth, "depth", 0) > self.depth:
            raise InputError(f"depth must be at most {self.depth}, not {depth}")
        network = Network(self.unroll, depth, self.options, self.positive, self.network.scales)
        return network(self._prepare(x), self.derive(), self.training)

    def record(self) -> Program:
        """The layers as a program. Recording them checks that options and shapes fit."""
        shapes = {name: tuple(weight.shape) for name, weight in self.derive().items()}
        return self.network.program(self._definition.dictionary.shape[1], shapes)

    def problem(self, device: Device = None) -> Problem:
        """The lasso whose codes this encoder approximates."""
        atoms = self._definition.dictionary
        return Problem.create(atoms, self.alpha, device=device, **self._lasso_options())

    def _lasso_options(self) -> dict[str, Any]:
        return {"positive": self.positive, "weights": self.atom_weights, "l2": self.l2}

    @torch.no_grad()
    def gap(self, x: ArrayLike) -> Tensor:
        """The duality gap of each row's learned code, over its objective."""
        signals, codes = self._prepare(x), self(x)
        problem = self.problem(signals.device)
        device = problem.atoms.device
        height = slab_height(problem, in_numba=False)
        slabs = (part.reshape(-1, part.shape[-1]).split(height) for part in (signals, codes))
        gaps = [
            problem.certify(s.to(device), z.to(device)).gap for s, z in zip(*slabs, strict=True)
        ]
        return torch.cat(gaps).reshape(signals.shape[:-1]).to(signals.dtype).to(signals.device)

    @torch.no_grad()
    def refine(self, x: ArrayLike, tol: float = DEFAULT_TOL) -> Solution:
        """Certified codes: the teacher, started from the learned ones."""
        signals, start = self._prepare(x), self(x).nan_to_num(0, 0, 0)
        atoms, options = self._definition.dictionary, self._lasso_options()
        return solve(signals, atoms, self.alpha, tol=tol, init=start, **options)

    def describe(self) -> tuple[dict[str, Any], Tensors]:
        steps, projection = self.preprocessing.describe()
        own = {name: getattr(self, name).detach() for name in self._tensor_names}
        tensors = storage.prefixed("network", own) | storage.prefixed("preprocessing", projection)
        description = self._definition.description | {"preprocessing": steps}
        return description, tensors | self._definition.tensors()

    @staticmethod
    def restore(description: dict[str, Any], tensors: Tensors) -> "Encoder":
        architecture = ARCHITECTURES[checks.choice(description["arch"], "arch", ARCHITECTURES)]
        encoder = architecture.__new__(architecture)
        encoder._assemble(description, tensors)
        projection = storage.section("preprocessing", tensors)
        encoder.preprocessing = Preprocessing.restore(description["preprocessing"], projection)
        shape = encoder.record().n_outputs, encoder.preprocessing.n_features
        if tensors["dictionary"].shape != shape:
            raise InputError("the encoder's weights do not fit its dictionary")
        return encoder.eval()

    @torch.no_grad()
    def save(self, path: PathLike) -> None:
        """Write the weights, the lasso and the preprocessing to one safetensors file.

        An encoder that the file would not reproduce, as after a hook that changes its codes, is
        refused. Pruned and parametrized weights are saved as their values.
        """
        with storage.checked("encoder"):
            noise = np.random.default_rng(0).standard_normal((4, self.preprocessing.n_inputs))
            probe = noise / self.network.scales[0]
            expected = self(probe)  # first, since torch's pruning updates its weights in a call
            contents = storage.as_loaded(*self.describe())
            found = Encoder.restore(*contents).to(expected.device)(probe)
            if not torch.allclose(found, expected, 1e-4, 1e-4 * self.network.scales[1], True):
                raise InputError("a hook or a subclass with no `arch` of its own changes its codes")
        storage.save(path, "encoder", *contents)

    def extra_repr(self) -> str:
        n_atoms, n_features = self._definition.dictionary.shape
        return f"{n_features} features, {n_atoms} atoms, depth={self.depth}, alpha={self.alpha:g}"


def load_encoder(path: PathLike) -> Encoder:
    """The encoder that `Encoder.save` wrote, on the CPU and in eval mode. Runs no stored code."""
    with storage.load(path, "encoder") as (description, tensors):
        return Encoder.restore(description, tensors)


def root_mean_square(tensor: Tensor) -> float:
    return float(tensor.detach().double().square().mean().sqrt())


def log_thresholds(problem: Problem, step: Tensor | float) -> Tensor:
    """One for each atom. Logarithms keep thresholds positive, and let them change by ratios."""
    return (problem.thresholds() * step).expand(problem.atoms.n_atoms).log().clamp(-80, 80)
