"""Runs in processes of their own: killed, interrupted, and spread over two ranks."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import load_file

from lista.cli import main
from tests.helpers import ROOT, environment, gaussian, python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals"),
]
WORDS = (
    *(
        "data=files",
        "data.path=x.npy",
        "dictionary.n_atoms=200",
        "dictionary.steps=40",
        "alpha=0.1",
    ),
    *("training.steps=150", "encoder.depth=2", "device=cpu", "cache=null"),
)
RANKS = "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"
LAUNCHER = "-m", "torch.distributed.run", *RANKS
# The command, saving far more often, so that a short run has checkpoints to be killed between.
EAGER = """
import sys, lista.cli, lista.cli.saved_stages as stages
stages.SAVE_SECONDS, stages.SAVE_SHARE = float(sys.argv[1]), 1
lista.cli.main(["train", *sys.argv[2:]])
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    np.save(folder / "x.npy", gaussian(30_000, 1, 16)[0].astype(np.float32))
    python(ROOT / "scripts" / "train.py", *WORDS, "hydra.run.dir=unbroken", cwd=folder)
    return folder / "unbroken"


def stop_when(folder, pattern, number, seconds, *words):
    command = [sys.executable, "-c", EAGER, str(seconds), *words]
    with subprocess.Popen(
        command, cwd=folder.parent, env=environment(), stderr=subprocess.PIPE, text=True
    ) as run:
        while not list(folder.glob(pattern)):
            assert run.poll() is None, run.stderr.read()
            time.sleep(0.002)
        run.send_signal(number)
        return run.stderr.read(), run.wait()


def assert_same_weights(*folders):
    np.testing.assert_equal(*(load_file(folder / "encoder.safetensors") for folder in folders))


def test_kills_at_each_stage_resume_to_the_same_weights(unbroken):
    folder, words = unbroken.with_name("killed"), (*WORDS, "hydra.run.dir=killed")
    for stage in "dictionary_so_far.*", "teacher/*.safetensors", "encoder.*":
        assert (
            stop_when(folder, f"stages/{stage}", signal.SIGKILL, 0.02, *words)[1] == -signal.SIGKILL
        )
        words = ("resume=killed",)
    python(ROOT / "scripts" / "train.py", *words, cwd=folder.parent)
    assert json.loads((folder / "metrics.json").read_text())["teacher_rows_solved"] == 0
    assert_same_weights(folder, unbroken)


def test_sigterm_saves_first_and_changed_data_is_refused(unbroken, monkeypatch):
    folder, words = unbroken.with_name("stopped"), (*WORDS, "hydra.run.dir=stopped")
    said, status = stop_when(folder, "events.*", signal.SIGTERM, 1000, *words)
    assert status == 128 + signal.SIGTERM and "continue with resume=" in said
    assert (folder / "stages" / "dictionary_so_far.safetensors").exists()
    monkeypatch.chdir(folder.parent)
    np.save("x.npy", -np.load("x.npy"))
    with pytest.raises(SystemExit, match="not what this run began with"):
        main(["train", "resume=stopped"])
    np.save("x.npy", -np.load("x.npy"))
    python(ROOT / "scripts" / "train.py", "resume=stopped", cwd=folder.parent)
    assert_same_weights(folder, unbroken)


def test_a_denoiser_resumes_and_spreads_over_ranks(here):
    words = "+experiment=denoise", "encoder.depth=2", "training.steps=60", "device=cpu"
    script = ROOT / "scripts" / "train.py"
    python(script, *words, "hydra.run.dir=one", cwd=here)
    killed = here / "killed", "stages/denoiser.*", signal.SIGKILL, 0.02
    assert stop_when(*killed, *words, "hydra.run.dir=killed")[1] == -signal.SIGKILL
    python(script, "resume=killed", cwd=here)
    np.testing.assert_equal(*(load_file(f"{n}/denoiser.safetensors") for n in ("one", "killed")))
    python(*LAUNCHER, script, *words, "hydra.run.dir=two", cwd=here)
    one, two = (json.loads((here / n / "metrics.json").read_text()) for n in ("one", "two"))
    assert two["psnr_denoised"] == pytest.approx(one["psnr_denoised"], abs=0.2)


def test_two_ranks_reach_one_ranks_quality(unbroken):
    said = python(
        *LAUNCHER, ROOT / "scripts" / "train.py", *WORDS, "hydra.run.dir=two", cwd=unbroken.parent
    )
    one, two = (
        json.loads((unbroken.with_name(n) / "metrics.json").read_text())
        for n in ("unbroken", "two")
    )
    assert two["code_error_learned"] == pytest.approx(one["code_error_learned"], rel=0.02)
    writers = {file.name.split(".")[-2] for file in unbroken.with_name("two").glob("events.*")}
    assert said.count("TensorBoard:") == len(writers) == 1
