"""pytest -p tests.simulated_gpu.plugin: every test has a simulated GPU."""

from contextlib import ExitStack

from tests.simulated_gpu import simulated_gpu
from tests.simulated_gpu.machine import settings_from_environment


def pytest_configure(config):
    stack = ExitStack()
    stack.enter_context(simulated_gpu(**settings_from_environment()))
    config.add_cleanup(stack.close)
