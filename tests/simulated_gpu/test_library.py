"""The tests that need a GPU, and the main job, on the simulated one."""

import json

import pytest

from tests.helpers import ROOT, python

pytest.importorskip("triton", reason="torch installs Triton on Linux only")

SETTINGS = json.dumps({"memory": 4e9, "finds_races": False})


def run_cuda_tests(selection):
    options = "-q", "-n0", "-pno:cacheprovider", "-ptests.simulated_gpu.plugin", "-mcuda"
    report = python("-m", "pytest", *options, "-k", selection, cwd=ROOT, SIMULATED_GPU=SETTINGS)
    assert " passed" in report and "skipped" not in report


def test_the_cuda_tests():
    run_cuda_tests("test_solvers or test_the_whole_teacher or test_a_state_dict")


def test_the_main_job(tmp_path):
    job = (
        "data=patches",
        "data.n_patches=400",
        "training.steps=20",
        "dictionary.steps=2",
        "device=cuda",
    )
    script, folder = ROOT / "scripts" / "train.py", f"hydra.run.dir={tmp_path}"
    python("-m", "tests.simulated_gpu", script, *job, folder, cwd=tmp_path, SIMULATED_GPU=SETTINGS)
    assert (tmp_path / "encoder.safetensors").exists()
