"""The manual's samples run, its links lead somewhere, and its examples do their jobs."""

import doctest
import re
import runpy
import shlex

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

import lista
from lista.cli import main
from tests.helpers import ROOT, faces, gaussian

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK = ["training.steps=3", "dictionary.steps=3"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.fixture
def users_files(here):
    x, atoms = gaussian(60)
    np.save("signals.npy", x)
    np.save("atoms.npy", atoms)
    for number, (image, person) in enumerate(zip(*faces(3, 8), strict=True)):
        (here / "faces" / str(person)).mkdir(parents=True, exist_ok=True)
        for name in f"faces/{person}/{number}.png", "photo.jpg":
            Image.fromarray((255 * image).astype(np.uint8)).save(name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_samples_run_and_links_resolve(page, users_files):
    for line in "".join(blocks(page, "sh")).splitlines():
        if re.match("lista (train|encode|classify|denoise) ", line):
            words = shlex.split(line, comments=True)[1:]
            main(words + QUICK * (words[0] == "train" and "resume=" not in line))
    exec("\n".join(blocks(page, "python")), {"__name__": "sample"})
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert not [name for name in lista.__all__ if f"`{name}" not in text]


@pytest.mark.parametrize("name", [n for n in lista.__all__ if not n.endswith(("Error", "Warning"))])
def test_docstrings_have_examples_that_run(name, here):
    runner, names = doctest.DocTestRunner(), {"lista": lista, "torch": torch}
    for test in doctest.DocTestFinder().find(getattr(lista, name), name, globs=names):
        runner.run(test)
    assert runner.tries and not runner.failures


def example(name):
    return runpy.run_path(str(ROOT / "docs" / "examples" / f"{name}.py"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::sklearn")
def test_restoring_a_photograph():
    script = example("restore_photograph")
    scores = script["main"](script["sample_photograph"]()[:64, :64])
    assert scores["lista"][0] > 24  # the noisy picture has 22 dB
    assert (np.subtract(scores["lista"], scores["scikit-learn"]) > -0.5).all()


def test_fine_tuning():
    frozen, tuned = example("fine_tune")["main"]()
    assert tuned > frozen > 0.85


def test_the_face_recognizer(tmp_path):
    script = example("face_recognizer")
    outcomes = script["main"](script["write_digits"](tmp_path))
    assert min(outcomes["enrolled"][0], outcomes["newcomer"][0], outcomes["stranger"][1]) > 0.7


@pytest.mark.slow  # it downloads a network
def test_embeddings_beat_pixels_on_crops_that_are_not_aligned(tmp_path):
    generator, (china, flower) = np.random.default_rng(0), load_sample_images().images
    scenes = china[60:320, 40:300], china[230:, 380:], flower[100:360, 180:440], flower[:260, :200]
    for name, scene in enumerate(scenes):
        (tmp_path / str(name)).mkdir()
        for number in range(12):
            top, left = generator.integers(np.subtract(scene.shape[:2], 100))
            crop = np.roll(scene[top : top + 100, left : left + 100], number // 2, 2)  # any hue
            Image.fromarray(crop).save(tmp_path / str(name) / f"{number:02}.png")
    accuracies = example("embeddings")["main"](tmp_path)
    assert accuracies["embeddings"] > max(0.8, accuracies["pixels"])
