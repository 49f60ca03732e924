"""The names and types of the commands' options. Their defaults are in `configs/`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lista._core.errors import InputError
from lista.data.dataset import Reading


@dataclass(kw_only=True)
class Data(Reading):
    source: str
    path: str | None
    test_share: float
    center: bool
    norm: str
    patch_size: int
    n_patches: int
    corruption: float
    occlusion: float


@dataclass
class DictionarySettings:
    path: str | None
    variable: str | None
    samples: str | None
    n_atoms: int | None
    steps: int


@dataclass
class EncoderSettings:
    arch: str | None
    depth: int | None
    options: dict[str, Any]


@dataclass
class Training:
    target: str
    steps: int | None
    batch_size: int
    max_rows: int | None


@dataclass
class Classifier:
    features: str | None
    n_components: int | None
    robust: bool
    blocks: list[int] | None
    false_reject_rate: float | None
    max_samples: int | None
    # These defaults also serve the saved settings of a run that had no such option.
    coder: str = "learned"
    contrast: bool | None = None


@dataclass
class DenoiserSettings:
    sigma: Any = "25/255"
    colour: bool = False


@dataclass
class RecoverySettings:
    noise: float = 0.0
    active: float = 0.1
    n_features: int = 250
    n_signals: int = 30_000


@dataclass
class Train:
    seed: int
    device: str
    resume: str | None
    cache: str | None
    alpha: float | None
    positive: bool
    l2: float
    data: Data
    dictionary: DictionarySettings
    encoder: EncoderSettings
    training: Training
    classifier: Classifier
    denoiser: DenoiserSettings = field(default_factory=DenoiserSettings)  # older runs have none
    recovery: RecoverySettings = field(default_factory=RecoverySettings)


@dataclass(kw_only=True)
class Apply:
    """For a command that applies a model to a file."""

    model: str | None
    input: str | None
    output: str | None
    overwrite: bool
    device: str
    data: Reading = field(default_factory=Reading)


@dataclass
class Encode(Apply):
    tol: float | None


@dataclass
class Classify(Apply):
    explain: str | None
    threshold: float | None
    coder: str | None


@dataclass
class Denoise(Apply):
    sigma: str | None


SCHEMAS = {"train": Train, "encode": Encode, "classify": Classify, "denoise": Denoise}


def refuse_unused(settings: Train, job: str, given: Mapping[str, object]) -> None:
    """For a job that neither preprocesses nor damages rows. `given` says which others are set."""
    data = settings.data
    given = dict(given) | {
        "data.center": data.center,
        "data.norm": data.norm != "none",
        "data.corruption": data.corruption,
        "data.occlusion": data.occlusion,
    }
    for name in filter(given.get, given):
        raise InputError(f"{name}= does not apply to {job}: leave it out")


def as_number(value: Any, name: str) -> float:
    """It may be written as a fraction."""
    above, slash, below = str(value).partition("/")
    try:
        return float(above) / float(below if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{name} must be a number such as 0.1 or 25/255, not {value}") from None
