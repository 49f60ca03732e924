"""Ranks on simulated cards. gloo stands in for NCCL, so these show only who asks for what."""

import json
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import lista
from lista.cli import main
from lista.training.distributed import Ranks, launched_ranks
from tests.helpers import ROOT, environment, gaussian
from tests.simulated_gpu import simulated_gpu

JOB = "data=files", "data.path=x.npy", "encoder=step_lista", "encoder.depth=1", "hydra.run.dir=run"
SIZES = (
    "dictionary.steps=2",
    "dictionary.n_atoms=6",
    "training.steps=6",
    "training.target=objective",
)


def test_a_rank_that_fails_does_not_wait_for_the_others(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2"), monkeypatch.setenv("RANK", "1")
    monkeypatch.setattr(torch, "distributed", calls := Mock())
    with pytest.raises(KeyError), launched_ranks():
        raise KeyError
    assert calls.init_process_group.call_args.args == ("gloo",)
    calls.destroy_process_group.assert_not_called()
    with launched_ranks():
        pass
    calls.destroy_process_group.assert_called_once()


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_ranks_agree_on_a_kind_of_device(device, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    for other, expected in ("cuda:0", "cuda:1"), ("cpu", "cpu"):
        monkeypatch.setattr(Ranks, "gather", lambda _, own, it=other: [torch.device(it), own])
        with simulated_gpu(cards=2):
            assert Ranks(1, 2).device(device, 1e12) == torch.device(expected)
    with simulated_gpu(cards=1), pytest.raises(lista.InputError, match="--nproc-per-node=1"):
        Ranks(1, 2).device(device, 1e12)


def torchrun(*words, cards=2):
    launcher = (
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    )
    job = "-m", "tests.simulated_gpu", ROOT / "scripts" / "train.py", *words
    settings = environment(SIMULATED_GPU=json.dumps({"cards": cards, "finds_races": False}))
    command = [sys.executable, "-m", *launcher, *job]
    return subprocess.run(command, env=settings, capture_output=True, text=True, timeout=250)


@pytest.fixture
def data(here):
    np.save("x.npy", gaussian(40, 1, 4)[0].astype(np.float32))


def test_two_cards_share_gradients_over_nccl(data):
    done = torchrun(*JOB, *SIZES, "device=cuda")
    assert done.returncode == 0 and done.stderr.count("for nccl") == 2, done.stderr[-3000:]


def test_more_ranks_than_cards(data):
    done = torchrun(*JOB, *SIZES, "device=cuda", cards=1)
    assert done.returncode and "error: this machine has more ranks than" in done.stderr


def test_a_cpu_run_resumes_on_the_cpu(data, here):
    main(["train", *JOB, *SIZES, "device=cpu"])
    (here / "run" / "metrics.json").unlink()
    done = torchrun("resume=run")
    assert done.returncode == 0 and "nccl" not in done.stderr, done.stderr[-3000:]
    assert done.stderr.count("(operations=0,") == 2 and (here / "run" / "metrics.json").exists()
