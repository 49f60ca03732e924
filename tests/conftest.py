import os

import pytest
import torch

from lista.kernels import backend

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "simulated_gpu" and not item.get_closest_marker("exhaustive"):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True)
def no_kernel_fails():
    """torch would take over, and the test would pass without the kernel."""
    yield
    failed = set(backend.failed)
    backend.failed.clear()
    assert not failed


@pytest.fixture
def allow_numba(monkeypatch):
    """With False, the CPU runs the plain torch that other devices do."""
    return lambda allowed: allowed or monkeypatch.setitem(backend.KERNELS, "cpu", {})
