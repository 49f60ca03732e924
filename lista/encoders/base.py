"""What all encoders share: scaling, the forward pass, certificates and the model file."""

import inspect
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from lista._core import checks, storage
from lista._core.atomic import PathLike
from lista._core.chunks import CACHED, in_slabs
from lista._core.conversion import ArrayLike, float_type, to_tensor
from lista._core.devices import Device, ignores_default_device
from lista._core.errors import InputError
from lista._core.memory import require_room
from lista._core.norms import row_scales
from lista._core.storage import Tensors
from lista.encoders.definition import DefinedModule, Definition
from lista.encoders.inference import Network
from lista.encoders.preprocessing import Preprocessing
from lista.kernels.layers import Layers
from lista.kernels.program import Program
from lista.problem.certificate import certify
from lista.problem.operator import Operator
from lista.problem.penalty import Penalty
from lista.problem.problem import Problem
from lista.solvers.methods import DEFAULT_TOL
from lista.solvers.solution import Solution
from lista.solvers.solve import solve_problem

ARCHITECTURES: dict[str, type["Encoder"]] = {}
MAX_DEPTH = 10_000
BYTES_TO_BUILD = 24  # a weight: twice in float64, then twice in float32


class Encoder(DefinedModule):
    """A network from signals (..., n_features) to codes (..., n_atoms), in the input's type.

    Untrained, an encoder of depth d is d + 1 steps of its parent iteration.

    Args:
        dictionary, alpha, positive, weights, l2: The lasso, as for `lista.solve`; or a `Problem`.
        depth: The number of layers after the first shrinkage.
        signal_scale: About the norm of a signal. The layers see data near 1, whatever it is.
        options: Those of the architecture.

    An architecture gives `start` and `unroll`, and perhaps `derive`, `step_sizes` and `candidates`.

    >>> encoder = lista.encoders.ARCHITECTURES["lista"](torch.eye(2), alpha=1.0, depth=3)
    >>> encoder(torch.tensor([[3.0, 0.5]])).tolist()
    [[2.0, 0.0]]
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
        return {name: getattr(self, name) for name in self._tensor_names}

    @staticmethod
    def unroll(layers: Layers, x: Tensor, weights: Tensors, depth: int, **options: Any) -> Tensor:
        """The codes of rows, in any torch code. If it uses only `layers`, it gets the fast path."""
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
        dictionary: ArrayLike | Operator | Problem,
        alpha: float | None = None,
        depth: int = 7,
        *,
        positive: bool = False,
        weights: ArrayLike | None = None,
        l2: float = 0.0,
        signal_scale: float | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(dictionary, Problem):
            penalty = Penalty.create(checks.number(alpha, "alpha"), positive, weights, l2)
            dictionary = Problem.create(dictionary, penalty, "cpu")
        self._build(Problem.create(*dictionary, "cpu"), depth, signal_scale, options)
        self.to(torch.get_default_device())

    @ignores_default_device
    def _build(
        self, problem: Problem, depth: int, signal_scale: float | None, options: dict[str, Any]
    ) -> None:
        depth, options = self.check(depth, options)
        n_atoms, n_features = problem.dictionary.shape
        job = f"{self.arch} of depth {depth} on {n_atoms:,} atoms"
        size = BYTES_TO_BUILD * self.n_weights(n_atoms, n_features, depth, **options)
        require_room(size, job, "take fewer atoms, a lower depth or another arch")
        # A little over the norm, so that unit atoms get the scale 1 however they were rounded.
        atom_scale = float(row_scales(1.01 * problem.atoms.norms.median()[None]))
        if signal_scale is None:
            signal_scale = problem.penalty.alpha / atom_scale
        signal_scale = checks.number(signal_scale, "signal_scale")
        scaled = problem.with_penalty(alpha=problem.penalty.alpha / atom_scale / signal_scale)
        if atom_scale != 1:
            penalty = scaled.penalty._replace(l2=problem.penalty.l2 / atom_scale / atom_scale)
            scaled = Problem.create(problem.dictionary / atom_scale, penalty)
        description = {
            "arch": self.arch,
            "depth": depth,
            "options": options,
            "alpha": problem.penalty.alpha,
            "positive": problem.penalty.positive,
            "l2": problem.penalty.l2,
            "scales": [1 / signal_scale, signal_scale / atom_scale],
        }
        tensors = {}
        for name, value in self.start(scaled, depth, **options).items():
            as_it_is = name in self.fixed and not value.is_floating_point()
            tensors[name] = (value if as_it_is else value.float()).detach().contiguous().clone()
        tensors = storage.prefixed("network", tensors) | {"dictionary": problem.dictionary.clone()}
        if problem.penalty.weights is not None:
            tensors["weights"] = problem.penalty.weights.clone()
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

    def _as_tensor(self, x: ArrayLike, name: str) -> Tensor:
        if not isinstance(x, Tensor):
            rows = checks.as_real(x, name)
            dtype, device = float_type(rows), next(self.parameters()).device
            x = to_tensor(rows, torch.float32 if device.type == "mps" else dtype).to(device)
        elif x.is_complex():
            raise InputError(f"{name} holds complex numbers; only real ones are supported")
        elif not x.is_floating_point():
            x = x.to(float_type(x))
        return x

    def _prepare(self, x: ArrayLike) -> Tensor:
        x, preprocessing = self._as_tensor(x, "x"), self.preprocessing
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

    def decode(self, codes: ArrayLike, like: ArrayLike | None = None) -> Tensor:
        """Returns the signals that codes (..., n_atoms) stand for, in the space of the input.

        Where the preprocessing removes each row's mean or scale, pass the rows that were coded as
        `like`, to have those back too.

        >>> lista.encoders.LISTA(2 * torch.eye(2), 1.0).decode([[3.0, 0.5]]).tolist()
        [[6.0, 1.0]]
        """
        codes, atoms = self._as_tensor(codes, "codes"), self._definition.dictionary
        if codes.shape[-1:] != atoms.shape[:1]:
            found = tuple(codes.shape)
            raise InputError(f"codes must have the shape (..., {len(atoms)}), not {found}")
        if like is not None:
            like = self._as_tensor(like, "like").to(codes.device)
            if like.shape != (shape := (*codes.shape[:-1], self.preprocessing.n_inputs)):
                raise InputError(f"like must have the shape {shape}, not {tuple(like.shape)}")
        wide = codes.to_dense().to(torch.promote_types(codes.dtype, torch.float32))
        return self.preprocessing.undo(wide @ atoms.to(wide), like).to(codes.dtype)

    def record(self) -> Program | None:
        """The layers as a program for the kernels, if they can be one."""
        return self.network.program(self._definition.dictionary.shape[1], self.derive())

    def cost(self) -> tuple[int, int]:
        """About how many multiply-adds a row takes, and how many values it goes through."""
        if program := self.record():
            return program.recorded.products, program.recorded.entries
        per_layer = sum(weight.numel() for weight in self.derive().values())
        return (self.depth + 1) * per_layer, (self.depth + 1) * 4 * len(self._definition.dictionary)

    def problem(self, device: Device = None) -> Problem:
        """The lasso whose codes this encoder approximates."""
        return self._definition.problem(device)

    @torch.no_grad()
    def gap(self, x: ArrayLike) -> Tensor:
        """Returns the duality gap of each row's learned code over its objective, (...).

        >>> lista.encoders.LISTA(torch.eye(2), 1.0).gap([[3.0, 0.5]]).tolist()
        [0.0]
        """
        signals, codes = self._prepare(x), self(x)
        problem, gaps = self.problem(signals.device), signals.new_empty(signals.shape[:-1])
        pair = [part.reshape(-1, part.shape[-1]) for part in (signals, codes)]

        def gaps_of(rows: slice) -> Tensor:
            return certify(problem, *(part[rows].to(problem.device) for part in pair)).gap

        for rows, found in in_slabs(gaps_of, gaps.numel(), problem.width, problem.device, CACHED):
            gaps.view(-1)[rows] = found.to(gaps.dtype)
        return gaps

    @torch.no_grad()
    def refine(self, x: ArrayLike, tol: float = DEFAULT_TOL) -> Solution:
        """Returns certified codes, as `lista.solve` does: the teacher's, started from these.

        >>> lista.encoders.LISTA(torch.eye(2), 1.0).refine([[3.0, 0.5]]).codes.tolist()
        [[2.0, 0.0]]
        """
        signals, start = self._prepare(x), self(x).nan_to_num(0, 0, 0)
        return solve_problem(self.problem(signals.device), checks.as_real(signals, "x"), tol, start)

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
        program, first = encoder.eval().record(), encoder.preprocessing
        try:
            width = program.result.width if program else len(encoder(np.ones(first.n_inputs)))
        except RuntimeError as error:
            raise InputError(f"the encoder's weights do not fit together: {error}") from None
        if tensors["dictionary"].shape != (width, first.n_features):
            raise InputError("the encoder's weights do not fit its dictionary")
        return encoder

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


@ignores_default_device
def load_encoder(path: PathLike) -> Encoder:
    """Returns the encoder that `Encoder.save` wrote, on the CPU, in eval mode. Runs no stored code.

    >>> lista.encoders.LISTA(torch.eye(2), 1.0).save("encoder.safetensors")
    >>> lista.load_encoder("encoder.safetensors")([3.0, 0.5]).tolist()
    [2.0, 0.0]
    """
    with storage.load(path, "encoder") as (description, tensors):
        return Encoder.restore(description, tensors)


def log_thresholds(problem: Problem, step: Tensor | float) -> Tensor:
    """One for each atom. Logarithms keep thresholds positive, and let them change by ratios."""
    return (problem.thresholds() * step).expand(problem.atoms.n_atoms).log().clamp(-80, 80)
