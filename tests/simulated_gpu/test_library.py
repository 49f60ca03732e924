"""The tests that need a GPU, and the main job, on the simulated one."""

import json

import pytest

from tests.helpers import ROOT, python

pytest.importorskip("triton", reason="torch installs Triton on Linux only")

SMALL_CARD = json.dumps({"memory": 4e9})
QUICK = "test_triton_teacher or test_coordinate_descent or test_a_state_dict"


def run_cuda_tests(selection):
    options = "-q", "-n0", "-pno:cacheprovider", "-ptests.simulated_gpu.plugin", "-mcuda"
    report = python("-m", "pytest", *options, "-k", selection, cwd=ROOT, SIMULATED_GPU=SMALL_CARD)
    assert " passed" in report and "skipped" not in report


def test_the_quick_cuda_tests():
    run_cuda_tests(QUICK)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "part",  # each within a process's time limit
    [
        "test_cuda.py and test_classifier",
        "test_cuda.py and held_to",
        "test_cuda.py and not (test_classifier or held_to)",
        "not test_cuda.py",
    ],
)
def test_the_other_cuda_tests(part):
    run_cuda_tests(f"{part} and not ({QUICK})")


def test_the_main_job(tmp_path):
    data = "data=patches", "data.patch_size=4", "data.n_patches=300", "dictionary.n_atoms=24"
    job = (
        *data,
        "training.steps=10",
        "dictionary.steps=3",
        "device=cuda",
        f"hydra.run.dir={tmp_path}",
    )
    script = ROOT / "scripts" / "train.py"
    python("-m", "tests.simulated_gpu", script, *job, cwd=tmp_path, SIMULATED_GPU=SMALL_CARD)
    assert (tmp_path / "encoder.safetensors").exists()
