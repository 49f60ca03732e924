"""Training on the device: no host waits, and a graph that takes the very steps that torch would."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch

import lista
from lista._core import sampling
from lista.encoders import ARCHITECTURES
from lista.kernels import backend, graphs
from lista.training import loop
from lista.training.checkpoints import Checkpoints
from lista.training.examples import Examples, Minibatch, Stream, code_loss
from tests.helpers import faces, gaussian
from tests.simulated_gpu import counting, simulated_gpu

X, ATOMS = (part.astype(np.float32) for part in gaussian(60, 12, 8))
LOSS = code_loss(1.0, 10.0, 10.0)


@pytest.fixture(autouse=True)
def card(monkeypatch):
    """Without the compiled kernels, which have their own tests."""
    monkeypatch.setattr(backend, "KERNELS", {})
    with simulated_gpu():
        yield
    lista.clear_cache()


class Steps(Checkpoints):
    """Notes the counts after each step, and keeps the state after step 10."""

    def __init__(self, saved=None):
        self.saved, self.seen = saved, []

    @contextmanager
    def running(self):
        with counting() as self.counts:
            yield

    def due(self):
        self.seen.append((self.counts.operations, self.counts.waits))
        return len(self.seen) == 10

    def load(self):
        return self.saved

    def save(self, state):
        self.saved = self.saved or {name: part.cpu().clone() for name, part in state.items()}

    def cost(self, step):
        """Operations and waits."""
        return tuple(np.subtract(self.seen[step - 1], self.seen[step - 2]))


def trained(device, arch="lista", steps=9, loss=LOSS, checkpoints=None):
    encoder = ARCHITECTURES[arch](ATOMS, 0.1, 1, signal_scale=1.0).to(device)
    examples = Examples(X, lista.solve(X, ATOMS, 0.1).codes, np.arange(len(X)))
    hooks = loop.Hooks(checkpoints=checkpoints or Checkpoints())
    loop.fit(encoder, *examples.split(0), loss, loop.Schedule(steps, 16, 0), hooks)
    return [part.detach().cpu() for part in encoder.parameters()]


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_step_is_one_replay(arch):
    assert_same(trained("cuda", arch, checkpoints=(steps := Steps())), trained("cpu", arch))
    assert steps.cost(7) == (1, 0)


def test_a_stream_is_replayed_but_for_a_minibatch_of_another_shape():
    codes, found = lista.solve(X, ATOMS, 0.1).codes, []
    examples = Examples(X, codes, np.arange(len(X)))

    def draw(step):
        rows = slice(step, step + (5 if step == 8 else 16))
        return Minibatch(torch.tensor(X[rows]), codes[rows])

    for device in "cpu", "cuda":
        encoder = ARCHITECTURES["lista"](ATOMS, 0.1, 1, signal_scale=1.0).to(device)
        hooks = loop.Hooks(checkpoints=(steps := Steps()))
        loop.fit(encoder, Stream(draw, examples), examples, LOSS, loop.Schedule(12, 16, 0), hooks)
        found.append([part.detach().cpu() for part in encoder.parameters()])
    assert_same(*found)
    assert steps.cost(7) == (5, 0)  # two tensors sent and put in place, and the replay
    assert steps.counts.names["graph replay"] == 11 - graphs.WARM_UP


def test_rows_that_do_not_fit_are_sent_without_a_wait(monkeypatch):
    monkeypatch.setattr(sampling, "RESIDENT_SHARE", 0)
    assert_same(trained("cuda", checkpoints=(steps := Steps())), trained("cpu"))
    assert steps.cost(7)[1] == 0 and not steps.counts.replayed_operations


@pytest.mark.parametrize("dtype", [np.uint16, ">f4"])
def test_any_rows_can_stay_on_the_card(dtype):
    rows = (60_000 * abs(X)).astype(dtype)
    kept = sampling.resident(rows, torch.device("cuda", 0))
    assert kept.is_cuda and kept.tolist() == rows.tolist()


def test_the_graph_sees_a_back_off(monkeypatch):
    def diverges_once(*args):
        return np.inf if next(reviews) == 2 else mean_loss(*args)

    mean_loss, found = loop.mean_loss, []
    monkeypatch.setattr(loop, "mean_loss", diverges_once)
    monkeypatch.setattr(loop, "PLANNED", 7)  # so that a plan also runs out
    for device in "cpu", "cuda":
        reviews = iter(range(9))
        found.append(trained(device, steps=20))
    assert_same(*found)


def test_a_resumed_run_is_captured_again():
    unbroken = trained("cuda", steps=20, checkpoints=(first := Steps()))
    assert_same(trained("cuda", steps=20, checkpoints=(second := Steps(first.saved))), unbroken)
    assert len(second.seen) == 10 and second.cost(7) == (1, 0)


def waiting_loss():
    return lambda *args: LOSS(*args) * (1 + float(args[0].sum()) ** 2)


def uploading_loss():
    return lambda *args: LOSS(*args) * torch.ones(1).to(args[0].device, non_blocking=True)


def changing_loss():
    calls = iter(range(1, 999))
    return lambda x, codes, targets: LOSS(x, codes, targets) + next(calls) * codes.square().sum(1)


@pytest.mark.parametrize(
    ("loss", "cause"),
    [(waiting_loss, "waits"), (uploading_loss, "capturing"), (changing_loss, "differs")],
)
def test_a_step_that_cannot_be_a_graph_is_taken_plainly(loss, cause, caplog, monkeypatch):
    found = trained("cuda", loss=loss())
    (notice,) = caplog.messages
    assert cause in notice
    if loss is not changing_loss:  # which also counts the calls that capture it
        assert_same(found, trained("cpu", loss=loss()))


def test_values_that_are_not_finite_are_not_blamed_on_the_graph(caplog):
    total, term = torch.zeros(2, device="cuda"), torch.zeros(2, device="cuda")
    add = graphs.Replayed(lambda: total.add_(term), lambda: [total], total.device)
    for values in (1, 1, 1, np.nan), (1, 2, 3):
        total.zero_()
        for value in values:
            term.fill_(value)
            add()
    assert add.trusted and total.tolist() == [6, 6] and not caplog.messages


def test_the_simulated_graph_freezes_numbers_and_addresses():
    values, factor, graph = torch.ones(1, device="cuda"), 2, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = values.add_(1) * factor
    first, values, factor = values, values + 100, 3
    assert first.item() == 1
    graph.replay(), graph.replay()
    assert (first.item(), result.item()) == (3, 6)
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        values.item()
    with pytest.raises(AssertionError, match="races"), torch.cuda.stream(torch.cuda.Stream()):
        values + 1


@pytest.mark.parametrize("options", [{"alpha": 0.05}, {"robust": True}])
def test_src_trains_as_a_graph_to_the_cpus_weights(options, monkeypatch, caplog):
    monkeypatch.setattr("lista.estimators.src.robust_training.EXAMPLES", 40)
    images, labels = faces(3, 4, (8, 8))
    with counting() as counts:
        fitted = [
            lista.SRC(
                "learned", steps=8, depth=1, false_reject_rate=None, device=device, **options
            ).fit(images, labels)
            for device in ("cpu", "cuda")
        ]
    assert counts.names["graph replay"] == 8 - graphs.WARM_UP and not caplog.messages
    weights = ([p.cpu() for p in model.recognizers_[0].coder.parameters()] for model in fitted)
    torch.testing.assert_close(*weights, atol=5e-3, rtol=0)
