"""What all encoders share: scaling, the forward pass, certificates and the model file."""

import copy
import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.stateless import _reparametrize_module

from lista._core import checks, storage
from lista._core.atomic import PathLike
from lista._core.chunks import CACHED, in_slabs
from lista._core.conversion import ArrayLike, float_type, to_tensor
from lista._core.devices import Device, ignores_default_device
from lista._core.errors import InputError
from lista._core.memory import require_room
from lista._core.norms import row_scales
from lista._core.storage import Tensors
from lista.encoders.alpha_range import AlphaRange
from lista.encoders.definition import DefinedModule, Definition
from lista.encoders.inference import Network
from lista.encoders.learned_atoms import LearnedAtoms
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
            With alpha=(low, high), a call may ask for any alpha between them.
        depth: The number of layers after the first shrinkage.
        signal_scale: About the norm of a signal. The layers see data near 1, whatever it is.
        learn_dictionary: Make the atoms parameters, which `decode` and `dictionary` then use.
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
    def from_atoms(atoms: Tensor) -> Tensors:
        """Those weights that are plainly the dictionary, and so follow it if it is learned."""
        return {}

    @staticmethod
    def unroll(layers: Layers, x: Tensor, weights: Tensors, depth: int, **options: Any) -> Tensor:
        """The codes of rows, in any torch code. If it uses only `layers`, it gets the fast path."""
        raise NotImplementedError

    @staticmethod
    def candidates(problem: Problem, signals: Tensor) -> list[dict[str, Any]]:
        """Options that are worth comparing, untrained, on these signals."""
        return [{}]

    @staticmethod
    def recovery_candidates(
        problem: Problem, signals: Tensor, codes: Tensor
    ) -> list[dict[str, Any]]:
        """More of them, for where the aim is true codes like these."""
        return []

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
        alpha: float | tuple[float, float] | None = None,
        depth: int = 7,
        *,
        positive: bool = False,
        weights: ArrayLike | None = None,
        l2: float = 0.0,
        signal_scale: float | None = None,
        learn_dictionary: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(dictionary, Problem):
            penalty = Penalty.create(AlphaRange.create(alpha).middle, positive, weights, l2)
            dictionary = Problem.create(dictionary, penalty, "cpu")
        self._build(Problem.create(*dictionary, "cpu"), depth, signal_scale, options)
        self.prepare_to_learn(None if alpha is None else AlphaRange.create(alpha), learn_dictionary)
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
        self.slopes = nn.ParameterDict(storage.section("slopes", tensors))  # for a range of alpha
        atoms = storage.section("learned_atoms", tensors)
        self.learned_atoms = LearnedAtoms(**atoms) if atoms else None

    def prepare_to_learn(self, alphas: AlphaRange | None, learn_dictionary: bool) -> None:
        """Gain the parameters for a range of alpha and for the atoms, or freeze the atoms."""
        if alphas is not None and alphas != self.alpha_range:
            self._serve(alphas)
        if self.learned_atoms is not None:
            self.learned_atoms.requires_grad_(learn_dictionary)
        elif learn_dictionary:
            atoms = self._definition.dictionary * math.prod(self.network.scales)
            self.learned_atoms = LearnedAtoms.create(atoms).to(next(self.parameters()).device)

    @torch.no_grad()
    def _serve(self, alphas: AlphaRange) -> None:
        """Become the same network for other values of alpha."""
        old, own, slopes = self.alpha_range, dict(self.named_parameters(recurse=False)), {}
        for name, slope in self.slopes.items():
            own[name].add_(slope * min(max(old.offset(alphas.middle), -1), 1))
            slopes[name] = slope * min(alphas.reach / old.reach, 1)
        self.slopes = nn.ParameterDict(
            {
                name: nn.Parameter(slopes.get(name, 0 * value), value.requires_grad)
                for name, value in own.items()
                if alphas.varies
            }
        )
        description = self._definition.description | {"alpha": alphas.middle}
        description["scales"] = self._scales_at(alphas.middle)
        description.pop("alpha_range", None)
        description |= {"alpha_range": list(alphas)} if alphas.varies else {}
        self._define(self._definition._replace(description=description))

    def _scales_at(self, alpha: float) -> list[float]:
        (scale_in, scale_out), ratio = self.network.scales, alpha / self.alpha_range.middle
        return [scale_in / ratio, scale_out * ratio]

    def _atoms(self) -> Tensor:
        if self.learned_atoms is None:
            return self._definition.dictionary
        atoms = self.learned_atoms()
        return (atoms if atoms.is_mps else atoms.double()) / math.prod(self.network.scales)

    def parameter_groups(self) -> list[dict[str, Any]]:
        sizes = self.step_sizes()
        sizes |= {f"slopes.{name}": sizes[name] for name in self.slopes}
        if self.learned_atoms is not None:
            sizes["learned_atoms.directions"] = self.learned_atoms.step_size()
        return self._groups(sizes)

    def _define(self, definition: Definition) -> None:
        description = definition.description
        depth, options = self.check(description["depth"], description["options"])
        scales = [float(scale) for scale in description["scales"]]
        self.network = Network(self.unroll, depth, options, description["positive"], scales)
        self._definition = definition._replace(description=description | {"options": options})
        self._alpha_range = AlphaRange.create(description.get("alpha_range", description["alpha"]))

    @property
    def alpha_range(self) -> AlphaRange:
        """The least and the greatest alpha that a call may ask for."""
        return self._alpha_range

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

    def _weights(self, place: float | Tensor = 0.0) -> Tensors:
        """What `unroll` reads at this place in the range of alpha."""
        # In training the slopes get a gradient even if it is zero, as they must on a card.
        if isinstance(place, Tensor) or place or (self.training and len(self.slopes)):
            moved = {name: getattr(self, name) + place * by for name, by in self.slopes.items()}
            weights = self._derive_from(moved)
        else:
            weights = self.derive()
        if self.learned_atoms is None:
            return weights
        return weights | self.from_atoms(self.learned_atoms())

    def _derive_from(self, parameters: Tensors) -> Tensors:
        if torch.compiler.is_dynamo_compiling():  # torch 2.11 cannot trace the copy below
            with _reparametrize_module(self, parameters):
                return self.derive()
        # A twin, since other threads may be using this module.
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _parameters=parameters)
        return twin.derive()

    def _code(self, network: Network, x: ArrayLike, alpha: ArrayLike | None) -> Tensor:
        x, alphas = self._prepare(x), self._alpha_range
        rows = x if x.ndim == 2 else x.reshape(-1, x.shape[-1])
        given = None if alpha is None else alphas.checked(alpha, x)
        if given is None or not alphas.varies:
            codes = network(rows, self._weights(), self.training)
        elif not isinstance(given, Tensor):
            weights = self._weights(alphas.place(given))
            codes = network(rows, weights, self.training, self._scales_at(given))
        else:
            places, ratios = alphas.place(given)[:, 0], given / alphas.middle
            ratios = ratios.to(torch.promote_types(x.dtype, torch.float32))
            if len(places) == 1:
                codes = network(rows / ratios, self._weights(places[0]), self.training) * ratios
            else:
                places, order = places.sort()
                stops, counts = places.unique_consecutive(return_counts=True)
                groups = zip(
                    stops.tolist(), (rows / ratios)[order].split(counts.tolist()), strict=True
                )
                parts = [network(part, self._weights(at), self.training) for at, part in groups]
                codes = torch.cat(parts)[order.argsort()] * ratios
        codes = codes if x.ndim == 2 else codes.reshape(*x.shape[:-1], codes.shape[-1])
        return codes if codes.dtype == x.dtype else codes.to(x.dtype)

    def forward(self, x: ArrayLike, alpha: ArrayLike | None = None) -> Tensor:
        """`alpha` is a number or one for each row, in `alpha_range`; by default its middle."""
        return self._code(self.network, x, alpha)

    def codes_at(self, x: Tensor, depth: int, alpha: ArrayLike | None = None) -> Tensor:
        """The codes of rows if the network stopped after `depth` of its layers."""
        return self._code(self._network_at(depth), x, alpha)

    def _network_at(self, depth: int) -> Network:
        if checks.count(depth, "depth", 0) > self.depth:
            raise InputError(f"depth must be at most {self.depth}, not {depth}")
        return Network(self.unroll, depth, self.options, self.positive, self.network.scales)

    def frozen_at(self, depth: int) -> Callable[[Tensor], Tensor]:
        """`codes_at` for preprocessed rows, with today's weights laid out once and no gradients."""
        return self._network_at(depth).frozen(self._weights())

    def decode(self, codes: ArrayLike, like: ArrayLike | None = None) -> Tensor:
        """Returns the signals that codes (..., n_atoms) stand for, in the space of the input.

        Where the preprocessing removes each row's mean or scale, pass the rows that were coded as
        `like`, to have those back too.

        >>> lista.encoders.LISTA(2 * torch.eye(2), 1.0).decode([[3.0, 0.5]]).tolist()
        [[6.0, 1.0]]
        """
        codes, atoms = self._as_tensor(codes, "codes"), self._atoms()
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
        return self._current().problem(device)

    def problem_at(self, signals: Tensor, alpha: ArrayLike | None = None) -> Problem:
        """The same, for a call with these signals and this alpha."""
        problem = self.problem(signals.device)
        given = self.alpha if alpha is None else self.alpha_range.checked(alpha, signals)
        if not isinstance(given, Tensor):
            return problem.with_penalty(alpha=given)
        factors = given.double().to(problem.device) / self.alpha
        return problem.with_penalty(row_factors=factors.expand(signals.shape[:-1].numel(), 1))

    def for_dictionary(self, dictionary: ArrayLike | Operator) -> "Encoder":
        """Returns this network for other atoms of a like kind, in any number.

        Only an architecture that learns nothing but its `portable` numbers can move.

        >>> encoder = lista.encoders.TiedADMM(torch.eye(2), 1.0)
        >>> encoder.for_dictionary(torch.randn(5, 3))(torch.ones(3)).shape
        torch.Size([5])
        """
        own = dict(self.named_parameters(recurse=False))
        if not own.keys() <= set(self.portable):
            raise InputError(
                f"what {self.arch} learns suits only its own dictionary; to move to another, take "
                "an arch that learns a few numbers, such as tied_admm"
            )
        with torch.inference_mode(False), torch.no_grad():
            first, moved = (
                type(self)(
                    Problem.create(atoms, self.problem().penalty, "cpu"),
                    self.alpha_range,
                    self.depth,
                    signal_scale=1 / self.network.scales[0],
                    learn_dictionary=self.learned_atoms is not None,
                    **self.options,
                ).to(next(self.parameters()).device)
                for atoms in (self._definition.dictionary, dictionary)
            )
            # What moves is the change from the start, which may itself depend on the atoms.
            for name, value in own.items():
                getattr(moved, name).add_(value - getattr(first, name))
            moved.slopes.load_state_dict(self.slopes.state_dict())
        if self.preprocessing.n_features == moved.preprocessing.n_features:
            moved.preprocessing = copy.deepcopy(self.preprocessing)
        elif not self.preprocessing.is_identity:
            width = self.preprocessing.n_features
            raise InputError(f"this encoder's preprocessing needs atoms of {width} features")
        return moved.train(self.training)

    @torch.no_grad()
    def gap(self, x: ArrayLike, alpha: ArrayLike | None = None) -> Tensor:
        """Returns the duality gap of each row's learned code over its objective, (...).

        >>> lista.encoders.LISTA(torch.eye(2), 1.0).gap([[3.0, 0.5]]).tolist()
        [0.0]
        """
        signals, codes = self._prepare(x), self(x, alpha)
        problem, gaps = self.problem_at(signals, alpha), signals.new_empty(signals.shape[:-1])
        pair = [part.reshape(-1, part.shape[-1]) for part in (signals, codes)]

        def gaps_of(rows: slice) -> Tensor:
            return certify(problem.select(rows), *(p[rows].to(problem.device) for p in pair)).gap

        for rows, found in in_slabs(gaps_of, gaps.numel(), problem.width, problem.device, CACHED):
            gaps.view(-1)[rows] = found.to(gaps.dtype)
        return gaps

    @torch.no_grad()
    def refine(
        self, x: ArrayLike, tol: float = DEFAULT_TOL, alpha: ArrayLike | None = None
    ) -> Solution:
        """Returns certified codes, as `lista.solve` does: the teacher's, started from these.

        >>> lista.encoders.LISTA(torch.eye(2), 1.0).refine([[3.0, 0.5]]).codes.tolist()
        [[2.0, 0.0]]
        """
        signals, start = self._prepare(x), self(x, alpha).nan_to_num(0, 0, 0)
        return solve_problem(
            self.problem_at(signals, alpha), checks.as_real(signals, "x"), tol, start
        )

    def describe(self) -> tuple[dict[str, Any], Tensors]:
        steps, projection = self.preprocessing.describe()
        own = {name: getattr(self, name).detach() for name in self._tensor_names}
        tensors = storage.prefixed("network", own) | storage.prefixed("preprocessing", projection)
        description = self._definition.description | {"preprocessing": steps}
        for name in "slopes", "learned_atoms":
            if (part := getattr(self, name)) is not None:
                tensors |= storage.prefixed(name, part.state_dict())
        return description, tensors | self._current().tensors()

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
        if (shape := tensors["dictionary"].shape) != (width, first.n_features):
            raise InputError("the encoder's weights do not fit its dictionary")
        own, atoms = encoder.named_parameters(recurse=False), encoder.learned_atoms
        shapes = {name: value.shape for name, value in own if encoder.alpha_range.varies}
        if shapes != {name: slope.shape for name, slope in encoder.slopes.items()} or (
            atoms and (atoms.directions.shape, atoms.norms.shape) != (shape, (width, 1))
        ):
            raise InputError("the encoder's slopes or learned atoms do not fit its weights")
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
        alpha = " to ".join(f"{end:g}" for end in sorted(set(self.alpha_range)))
        return f"{n_features} features, {n_atoms} atoms, depth={self.depth}, alpha={alpha}"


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
