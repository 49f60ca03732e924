"""What a researcher may change in `train_encoder`."""

import copy
import itertools

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, TensorDataset

import lista
from lista.encoders import LADMM
from lista.encoders.preprocessing import Preprocessing
from tests.helpers import gaussian

X, ATOMS = (torch.tensor(part).float() for part in gaussian(1500, 30, 16))
X = torch.nn.functional.normalize(X * 0.7 ** torch.arange(16))  # so that there is much to learn
TRAIN, TEST = X[:1200], X[1200:]
SPARSE = torch.tensor(np.random.default_rng(0).standard_normal((1500, 30))).float()
SPARSE *= torch.tensor(np.random.default_rng(1).random((1500, 30)) < 0.06)


def train(x=TRAIN, alpha=0.1, **options):
    return lista.train_encoder(x, ATOMS, alpha, **{"depth": 2, "steps": 40} | options)


@torch.no_grad()
def error(encoder, alpha=0.1, atoms=ATOMS):
    return float((encoder(TEST, alpha) - lista.solve(TEST, atoms, alpha).codes).square().mean())


def test_the_history_is_what_the_callback_saw_and_validation_is_the_users():
    seen = []
    encoder = train(
        validation=TEST,
        loss=lambda x, codes, targets: (codes - targets).square().mean(1),
        callback=lambda encoder, entry: seen.append((entry, error(encoder))) or len(seen),
    )
    assert [entry["step"] for entry in encoder.history] == [0, 10, 20, 30, 40]
    assert encoder.history == [entry for entry, _ in seen]
    for entry, measured in seen:
        assert entry["validation_loss"] == pytest.approx(measured, rel=1e-3)
    assert encoder.history[-1]["training_loss"] == pytest.approx(error(encoder), rel=0.3)
    assert train(callback=lambda _, entry: entry["step"] == 20).history[-1]["step"] == 20


def test_a_loss_may_be_negative_a_mean_or_of_labels():
    def towards_two(x, codes, targets):
        return (codes[:, 0] - 2 * x[:, 0]).square().mean() - 5

    encoder = train(loss=towards_two, steps=100, lr_factor=3)
    assert (
        towards_two(TEST, encoder(TEST), None) + 5
        < (towards_two(TEST, train()(TEST), None) + 5) / 3
    )
    labelled = DataLoader(TensorDataset(TRAIN, TRAIN[:, :3].argmax(1)), 100)
    history = train(labelled, loss=lambda x, z, y: torch.nn.functional.cross_entropy(z, y)).history
    assert history[-1]["validation_loss"] < history[0]["validation_loss"]


def test_the_rate_factor_scales_the_steps():
    start, slow, fast = (train(steps=1, lr_factor=f).log_level for f in (0, 0.01, 0.02))
    assert (slow - start).any()
    torch.testing.assert_close(fast - start, 2 * (slow - start))


def test_continuing_leaves_init_alone_and_keeps_what_is_frozen():
    first = train(steps=5, lr_factor=0.1)
    first.basis.requires_grad_(False)
    before = copy.deepcopy(first.state_dict())
    assert lista.train_encoder(TRAIN, init=first, steps=0)(TEST).equal(first(TEST))
    second = lista.train_encoder(TRAIN, ATOMS, 0.1, init=first, steps=60)
    assert error(second) < 0.9 * error(first) and second.basis.equal(first.basis)
    torch.testing.assert_close(first.state_dict(), before, rtol=0, atol=0)
    doubled = lista.train_encoder(TRAIN, alpha=0.2, init=first, steps=0)
    torch.testing.assert_close(doubled(2 * TEST), 2 * first(TEST))
    assert doubled.alpha == 0.2


def test_continuing_takes_raw_rows():
    (first := train(steps=0)).preprocessing = Preprocessing(16, norm="unit")
    loader, seen = DataLoader(7 * TRAIN, 256), []
    second = lista.train_encoder(
        loader, init=first, steps=40, callback=lambda e, _: seen.append(e(TEST * 3))
    )
    assert error(second) < 0.8 * error(first) and second.preprocessing.norm == "unit"
    torch.testing.assert_close(seen[0], first(TEST))


def refilled():
    buffer = np.empty((100, 16), np.float32)
    for part in itertools.cycle(TRAIN.split(100)):
        buffer[:] = part
        yield buffer


@pytest.mark.parametrize(
    "source",
    [
        lambda: DataLoader(
            TensorDataset(TRAIN), 128, True, generator=torch.Generator().manual_seed(0)
        ),
        lambda: iter(TRAIN.split(250)),  # it ends early, and its last batch is short
        lambda: list(TRAIN.numpy().reshape(6, 200, 16)),
        lambda: (row for row in TRAIN.numpy()),
        refilled,
    ],
)
def test_streams_train_as_arrays_do(source):
    assert error(train(source(), steps=60)) < 1.2 * error(train(steps=60))


def test_a_loader_never_trains_on_its_validation_rows():
    seen = {True: set(), False: set()}

    def loss(x, codes, targets):
        seen[torch.is_grad_enabled()].update(x[:, 0].tolist())
        return (codes - targets).square().sum(1)

    def forget_the_first_minibatch(encoder, entry):
        if entry["step"] == 10:
            seen[False].clear()

    train(DataLoader(TRAIN, 64, True), loss=loss, callback=forget_the_first_minibatch)
    assert (len(seen[True]), len(seen[False] - seen[True])) == (1080, 120)


def test_true_codes_need_no_alpha_from_arrays_or_a_generator():
    pairs = ((z @ ATOMS, z) for z in itertools.cycle(SPARSE[300:].split(100)))
    for x, more in (SPARSE[300:] @ ATOMS, {"codes": SPARSE[300:]}), (pairs, {}):
        encoder = lista.train_encoder(x, ATOMS, depth=11, steps=20, **more)
        assert (encoder(SPARSE[:300] @ ATOMS) - SPARSE[:300]).norm(dim=1).median() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"x": DataLoader(TRAIN, 256)}, {"target": "objective"}, {"arch": "lista"}]
)
def test_a_range_of_alpha_comes_near_encoders_for_each(options):
    encoder = train(alpha=(0.03, 0.3), steps=800, **options)
    for alpha in 0.03, 0.3:
        own = error(train(alpha=alpha, steps=400, **options), alpha)
        # The objective is all but blind to so small a code error, at the top of the range.
        assert error(encoder, alpha) < max(1.5 * own, 5e-5 * ("target" in options))


@pytest.mark.parametrize("options", [{}, {"x": DataLoader(TRAIN, 256)}, {"target": "objective"}])
def test_a_range_of_alpha_beats_a_rescaled_encoder_for_its_middle(options):
    encoder, middle = (train(alpha=a, steps=90, **options) for a in [(0.03, 0.3), 0.095])
    rescaled = lista.train_encoder(TRAIN, alpha=(0.03, 0.3), init=middle, steps=0)
    for alpha in 0.03, 0.3:
        assert error(encoder, alpha) < 0.9 * error(rescaled, alpha)


@pytest.mark.parametrize("arch", ["admm", "lista", "step_lista"])
def test_a_jointly_learned_dictionary_lowers_the_objective(arch, here):
    def objective(encoder):
        codes = encoder(TEST)
        misfit = (encoder.decode(codes) - TEST).square().sum(1) / 2
        return (misfit + 0.1 * codes.abs().sum(1)).mean()

    joint = train(arch=arch, learn_dictionary=True, steps=80)
    assert objective(joint) < 0.98 * objective(train(arch=arch, target="objective", steps=80))
    atoms = joint.dictionary.detach()
    torch.testing.assert_close(atoms.norm(dim=1).float(), ATOMS.norm(dim=1))
    torch.testing.assert_close(
        joint.refine(TEST, 1e-8).codes, lista.solve(TEST, atoms, 0.1, tol=1e-8).codes
    )
    joint.save("joint.safetensors")
    loaded = lista.load_encoder("joint.safetensors")
    assert loaded.dictionary.equal(atoms) and loaded(TEST).equal(joint(TEST))
    objective(loaded).backward()
    assert loaded.learned_atoms.directions.grad.any()


@pytest.mark.parametrize("arch", ["tied_admm", "tied_lista", "step_lista"])
def test_what_a_few_numbers_learn_moves_to_another_dictionary(arch):
    other, encoder = 1.4 * torch.tensor(gaussian(1, 34, 16, seed=5)[1]), train(arch=arch, steps=80)
    untrained, retrained = (
        error(lista.train_encoder(TRAIN, other, 0.1, arch=arch, depth=2, steps=steps), atoms=other)
        for steps in (0, 80)
    )
    moved = encoder.for_dictionary(other)
    assert untrained - error(moved, atoms=other) > (untrained - retrained) / 3 > 0
    assert lista.train_encoder(TRAIN, other, init=encoder, steps=0)(TEST).equal(moved(TEST))


def test_log_dir_gets_the_commands_pages(tmp_path):
    train(alpha=(0.05, 0.2), steps=20, log_dir=tmp_path)
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in events.Scalars("code_error/validation")] == [0, 10, 20]
    assert {"encoder/atoms", "encoder/error_by_layer"} <= set(events.Tags()["images"])


@pytest.mark.cuda
def test_own_experiments_on_a_card_match_the_cpu(tmp_path, caplog):
    found, first = [], train(arch="tied_admm", depth=1, steps=0)
    for device in "cpu", "cuda":
        pairs = [(codes @ ATOMS[:20], codes) for codes in SPARSE[:96, :20].split(32)]
        encoder = lista.train_encoder(
            [(x.to(device), codes.to(device)) for x, codes in pairs[:2]],
            ATOMS[:20],
            init=first,
            steps=5,
            validation=pairs[2],
            loss=lambda x, codes, targets: (codes - targets).square().sum(1),
            callback=lambda encoder, entry: encoder.gap(TEST[:4].to(device)).max() < 0,  # noqa: B023
            log_dir=tmp_path / device,
        )
        found.append([entry["validation_loss"] for entry in encoder.history])
        assert encoder.for_dictionary(ATOMS)(TEST[:4].to(device)).device.type == device
    assert found[1] == pytest.approx(found[0], rel=1e-2) and not caplog.messages


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"alpha": None}, "pass alpha"),
        ({"alpha": (0.3, 0.1)}, "low, high"),
        ({"alpha": (0.1, 0.3), "codes": SPARSE[:1200]}, "cannot be a range"),
        ({"x": iter([])}, "no batch"),
        ({"x": iter([TRAIN, TRAIN[:, :5]])}, "and then"),
        ({"x": iter([TRAIN] * 9 + [TRAIN / 0]), "batch_size": 512}, "NaN or infinity"),
        ({"x": [(TRAIN, torch.ones(1200))]}, "labels"),
        ({"x": [TRAIN], "codes": SPARSE}, "pairs"),
        ({"validation": TEST[:, :5]}, "validation has the shape"),
        ({"validation": TEST, "codes": SPARSE[:1200]}, "validation must too"),
        ({"loss": lambda x, z, t: z}, "a value for each row"),
        ({"loss": lambda x, z, t: z.detach().sum(1)}, "no gradient"),
        ({"loss": lambda x, z, t: z.sum(1) * torch.nan}, "not finite"),
        ({"init": LADMM(ATOMS, 0.1, 3)}, "depth=3"),
        ({"init": LADMM(-ATOMS, 0.1, 2)}, "its own dictionary"),
        ({"init": LADMM(ATOMS, 0.1, 2), "positive": True}, "those of init"),
        ({"learn_dictionary": True, "target": "teacher"}, "cannot teach"),
        ({"lr_factor": -1}, "lr_factor"),
        ({"log_dir": __file__}, "cannot go in"),
    ],
)
def test_refusals_name_the_cause(options, cause):
    with pytest.raises(lista.InputError, match=cause):
        train(**options)
