"""What a run holds out, what it says of itself, and what it leaves on disk."""

import json
import os
import stat
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import lista
from lista.cli import main, recognition, sources
from lista.training.splits import originals
from scripts.benchmarks.workloads import spectra, subspaces
from tests.helpers import environment, gaussian

pytestmark = pytest.mark.usefixtures("here")
QUICK = "training.steps=2", "dictionary.steps=2", "device=cpu"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and pipes")


def train(x, y, *words):
    np.savez("data.npz", x=x, y=y)
    main(["train", "data=files", "data.path=data.npz", *QUICK, "hydra.run.dir=run", *words])
    with open("run/metrics.json") as file:
        return json.load(file)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_a_failed_network_is_reported_and_the_teacher_answers(capsys):
    metrics = train(*spectra(40, 0))
    said = capsys.readouterr().out
    assert "far from the teacher's" in said and "left 100.0% to the teacher" in said
    assert metrics["accuracy_learned"] == metrics["accuracy_exact"] > metrics["accuracy_network"]


def test_the_commands_can_choose_the_exact_coder(here):
    metrics = train(*spectra(10, 0), "classifier.coder=exact")
    assert "accuracy_learned" not in metrics and not (here / "run/encoder.safetensors").exists()
    with pytest.raises(SystemExit, match="this one has none"):
        main(["classify", "model=run", "input=data.npz", "coder=learned"])
    x, y = spectra(10, 0)
    classifier = lista.SRC("learned", steps=0).fit(x[::2], y[::2])
    classifier.with_network_alone().save("alone.safetensors")
    np.save("x.npy", x)
    main(["classify", "model=alone.safetensors", "input=x.npy", "coder=exact", "output=y.csv"])
    labels = np.loadtxt("y.csv", delimiter=",", skiprows=1, usecols=1)
    assert (labels == classifier.predict(x)).all()
    assert (labels != classifier.with_network_alone().predict(x)).any()


def test_repeated_rows_do_not_cross_the_split():
    x, y = gaussian(120)[0], np.random.default_rng(1).integers(4, size=120)
    metrics = train(np.tile(x, (3, 1)), np.tile(y, 3), "classifier.coder=exact")
    assert metrics["held_out_rows"] == 72 and metrics["accuracy_exact"] < 0.6


def test_rows_count_as_copies_only_when_equal():
    rows = np.random.default_rng(0).integers(-1, 2, size=(5000, 9)).astype(np.float32)
    rows[::2] *= np.where(rows[::2] == 0, -1, 1)
    _, first, kinds = np.unique(rows + 0, axis=0, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(originals(rows), first[kinds.ravel()])


@pytest.mark.parametrize("n_photographs", [1, 12])
def test_held_out_patches_share_no_pixel_with_training_ones(n_photographs, here):
    for number in range(n_photographs):  # each pixel has its own value; each photograph a copy
        values = np.random.default_rng(number).permutation(1200).reshape(30, 40)
        Image.fromarray((50 * values + number // 2).astype(np.uint16)).save(f"{number}.png")
        if number % 2:
            (here / f"{number}.png").write_bytes((here / f"{number - 1}.png").read_bytes())
    options = {
        "test_share": 0.3,
        "patch_size": 4,
        "n_patches": 900,
        "corruption": 0,
        "occlusion": 0,
    }
    data = sources.Data(source="patches", path=".", center=False, norm="none", **options)
    dataset, training, held_out = sources.load(data, 0, None)
    assert len(held_out) > 150 and len(training) > 450
    assert not np.intersect1d(dataset.signals[training], dataset.signals[held_out]).size


@pytest.mark.slow
def test_every_sample_is_an_atom_unless_the_user_says_otherwise(monkeypatch):
    x, y = subspaces(400, 0)
    metrics = train(x, y, "classifier.coder=exact")
    assert metrics["accuracy_exact"] > 0.95 and "accuracy_unreduced" not in metrics
    assert (
        len(lista.load_classifier("run/classifier.safetensors").recognizers_[0].gallery.atoms)
        == 2560
    )
    monkeypatch.setattr(recognition, "MAX_SAMPLES", 2000)
    with pytest.raises(SystemExit, match="there are 2,560: pass classifier.max_samples"):
        train(x, y, "hydra.run.dir=other")


def test_the_cost_of_fewer_samples_is_measured():
    metrics = train(*subspaces(100, 0), "classifier.coder=exact", "classifier.max_samples=100")
    assert metrics["accuracy_unreduced"] > 0.95 > 0.8 > metrics["accuracy_reduced"]


def test_a_mistake_prints_nothing_before_its_line(capsys):
    with pytest.raises(SystemExit, match="^error: alpha"):
        main(["train", "alpha=-1"])
    assert not capsys.readouterr().err


@posix
def test_the_cache_is_private_and_stays_with_the_run(here, tmp_path_factory):
    small = "train", *QUICK, "+experiment=patches", "data.n_patches=99", "dictionary.n_atoms=4"
    main([*small, f"hydra.run.dir={tmp_path_factory.mktemp('elsewhere')}"])
    assert not os.listdir()
    main(list(small))
    cache = here / "outputs" / "teacher_cache"
    assert mode(cache) == 0o700 and {mode(file) for file in cache.iterdir()} == {0o600}


@posix
@pytest.mark.parametrize("wanted", [0o600, 0o664, 0o440])
def test_a_file_that_is_replaced_keeps_its_permissions(wanted):
    classifier = lista.SRC(alpha=0.01).fit(*spectra(2, 0))
    classifier.save("src.safetensors")
    os.chmod("src.safetensors", wanted)
    classifier.save("src.safetensors")
    assert mode("src.safetensors") == wanted


@posix
@pytest.mark.slow
def test_a_closed_pipe_is_not_success():
    command = [sys.executable, "-m", "lista.cli", "train", *QUICK]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as run:
        run.stdout.close()
    assert run.returncode == 141
