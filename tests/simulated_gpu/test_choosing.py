"""Choosing a device, and living with its limits."""

import pickle

import numpy as np
import pytest
import torch

import lista
from lista._core import chunks, devices
from lista.cli import main
from lista.encoders import ARCHITECTURES
from lista.kernels import backend
from tests.helpers import faces, gaussian, textbook_gap
from tests.simulated_gpu import counting, hooked, simulated_gpu

X, ATOMS = gaussian(40, 12, 8)
IMAGES, LABELS = faces(3, 6, (8, 8))
CPU_KERNELS = backend.KERNELS["cpu"]


@pytest.fixture(autouse=True)
def fresh_machine(monkeypatch):
    """Without the compiled kernels, which have their own tests."""
    monkeypatch.setattr(backend, "KERNELS", {})
    yield
    for forget in devices._probe.cache_clear, devices.usable.cache_clear, lista.clear_cache:
        forget()


@pytest.fixture
def any_work_repays(monkeypatch):
    monkeypatch.setattr(devices, "SMALLEST_GPU_WORK", 1)


def test_auto_leaves_a_card_that_torch_cannot_run(any_work_repays, caplog):
    devices._probe.cache_clear()
    with simulated_gpu(broken=True):
        for _ in range(2):
            assert lista.solve(X, ATOMS, 0.1, device="auto").converged.all()
        with pytest.raises(lista.InputError, match="cannot run on cuda:0: .*no kernel image"):
            lista.solve(X, ATOMS, 0.1, device="cuda")
    assert sum("The CPU takes over" in line for line in caplog.messages) == 1


def command(*words):
    np.save("x.npy", X)
    sizes = "dictionary.steps=2", "training.steps=0", "encoder=step_lista", "encoder.depth=1"
    main(["train", "data=files", "data.path=x.npy", "hydra.run.dir=run", *sizes, *words])


def encode():
    ARCHITECTURES["lista"](ATOMS, 0.1).save("encoder.safetensors")
    np.save("x.npy", X)
    main(["encode", "model=encoder.safetensors", "input=x.npy", "output=z.npy", "overwrite=true"])


@pytest.mark.parametrize(
    "job",
    [
        lambda: lista.solve(X, ATOMS, 0.1, device="auto"),
        lambda: lista.learn_dictionary(X, 12, 0.1, steps=1, device="auto"),
        lambda: lista.train_encoder(X, ATOMS, 0.1, arch="step_lista", steps=0, device="auto"),
        lambda: lista.SparseCoder(ATOMS).fit_transform(X),
        lambda: lista.SRC(alpha=0.1).fit(X[:20], np.arange(20) % 2).predict(X[:1]),
        encode,
    ],
)
def test_only_large_work_goes_to_the_card(job, monkeypatch, here):
    for smallest, goes in (devices.SMALLEST_GPU_WORK, False), (3000, True):
        monkeypatch.setattr(devices, "SMALLEST_GPU_WORK", smallest)
        with simulated_gpu(), counting() as counts:
            job()
        assert bool(counts.operations) == goes


def test_a_small_run_stays_on_the_cpu(here):
    with simulated_gpu(), counting() as counts:
        command()
    assert not counts.operations


def test_data_on_the_card_stays_there_under_auto():
    with simulated_gpu():
        x = torch.tensor(X, device="cuda")
        assert devices.resolve_device("auto", x.device, work=1) == x.device


def test_slabs_follow_free_memory():
    with simulated_gpu(memory=3e8):
        card = torch.device("cuda", 0)
        roomy = next(chunks.slabs(10**6, 100, card)).stop
        taken = torch.empty(int(2e8), dtype=torch.uint8, device=card)
        assert next(chunks.slabs(10**6, 100, card)).stop == pytest.approx(roomy / 3, rel=0.01)
        del taken


def test_slabs_halve_when_memory_runs_out():
    x, atoms = gaussian(600, 12, 8)
    expected = lista.SRC(alpha=0.1).fit(atoms, np.arange(12) % 3).predict(x)
    classifier = lista.SRC(alpha=0.1, device="cuda")
    with simulated_gpu():
        classifier.fit(atoms, np.arange(12) % 3)
        encoder = ARCHITECTURES["step_lista"](atoms, 0.1, 1).cuda().requires_grad_(False)
        on_card = torch.tensor(x, device="cuda")
        for job in (
            lambda: lista.solve(x, atoms, 0.1, device="cuda").gap.max() <= 1e-4,
            lambda: (classifier.predict(x) == expected).mean() > 0.99,
            lambda: encoder.gap(on_card).isfinite().all(),
        ):
            with counting() as counts:
                job()
            with simulated_gpu(memory=0.7 * counts.peak_bytes):
                assert job()


def test_a_card_with_no_room_for_one_row_ends_a_command_in_one_line(here):
    def refuse(event, proceed):
        if event.name == "amax":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return proceed()

    with simulated_gpu(), hooked(refuse), pytest.raises(SystemExit, match="error: the GPU's mem"):
        command("device=cuda")


@pytest.fixture
def default_card(monkeypatch):
    monkeypatch.setattr(backend, "KERNELS", {"cpu": CPU_KERNELS})
    with simulated_gpu():
        torch.set_default_device("cuda")
        try:
            yield
        finally:
            torch.set_default_device(None)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_encoders_under_a_default_device(arch, default_card, tmp_path):
    x, atoms = torch.tensor(X).float(), torch.tensor(ATOMS).float()
    for encoder in (
        ARCHITECTURES[arch](atoms, 0.1, 1),
        lista.train_encoder(x, atoms, 0.1, arch=arch, depth=1, steps=1, target="objective"),
    ):
        assert encoder(x).is_cuda and encoder.gap(x).is_cuda
    encoder.load_state_dict(encoder.state_dict())
    encoder.save(tmp_path / "encoder")
    loaded = lista.load_encoder(tmp_path / "encoder")
    torch.testing.assert_close(loaded(x.cpu()), encoder(x).cpu())


@pytest.mark.parametrize("device", [None, "cpu", "cuda"])
def test_solvers_under_a_default_device(device, default_card):
    for options in {}, {"method": "fista"}, {"method": "admm"}, {"sparse": True}:
        codes = lista.solve(X[:3], ATOMS, 0.1, device=device, **options).codes.to_dense()
        assert codes.is_cpu and textbook_gap(X[:3], ATOMS, codes, 0.1).max() <= 1e-4
    assert lista.solve(torch.tensor(X[:3]), ATOMS, epsilon=0.1, device=device).converged.all()
    assert lista.learn_dictionary(torch.tensor(X), 4, 0.1, steps=2, device=device).is_cuda


@pytest.mark.parametrize(
    "options",
    [
        {"device": "cpu", "coder": "learned", "steps": 1, "features": "downsample"},
        {"device": "cpu", "robust": True},
        {"device": "cpu", "max_atoms": 6, "alpha": 0.01},
        {"device": "cuda", "alpha": 0.1, "blocks": (2, 1), "false_reject_rate": 0.1},
        {"device": "cuda", "coder": "learned", "robust": True, "steps": 1, "depth": 1},
    ],
)
def test_src_under_a_default_device(options, default_card, tmp_path):
    images, labels = torch.tensor(IMAGES), torch.tensor(LABELS)
    classifier = lista.SRC(**options).fit(images[::2], labels[::2])
    assert classifier.score(images[1::2], labels[1::2], torch.ones(9)) > 0.8
    classifier.explain(images[1]), classifier.answered_by_teacher(images[:2])
    if classifier.robust:
        classifier.restore(images[:1])
    classifier.save(tmp_path / "model")
    assert lista.load_classifier(tmp_path / "model").predict(images[:1]) == LABELS[0]


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_classifier_pickled_on_a_card_loads_without_one(device, any_work_repays, monkeypatch):
    def keep_the_card(tensor, protocol):
        assert not tensor.is_cuda  # torch would pickle its device too
        return reduce(tensor, protocol)

    reduce = torch.Tensor.__reduce_ex__
    monkeypatch.setattr(torch.Tensor, "__reduce_ex__", keep_the_card)
    with simulated_gpu():
        options = {"alpha": 0.1, "steps": 0, "n_components": 6, "device": device}
        classifier = lista.SRC("learned", **options).fit(IMAGES[::2], LABELS[::2])
        expected, pickled = classifier.predict(IMAGES), pickle.dumps(classifier)
        for model in classifier, pickle.loads(pickled):
            assert model.recognizers_[0].gallery.atoms.is_cuda
    with simulated_gpu(cards=0):
        loaded = pickle.loads(pickled)
        np.testing.assert_array_equal(loaded.predict(IMAGES), expected)
        loaded.remove(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_apples_gpus_have_no_float64(dtype):
    with simulated_gpu(kind="mps"):
        x = torch.tensor(10 * X).to(dtype).to("mps")
        atoms = lista.learn_dictionary(x, 12, 1.0, steps=2)
        encoder = lista.train_encoder(x, atoms, 1.0, steps=2, depth=1)
        solved = lista.solve(x, atoms, 1.0)
        results = atoms, solved.codes, solved.gap, encoder(x), encoder(X), encoder.gap(x)
        for result in *results, encoder.refine(x).codes:
            assert result.is_mps and result.dtype is torch.float32
