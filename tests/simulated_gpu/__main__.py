"""python -m tests.simulated_gpu SCRIPT [ARGUMENTS]: run a script there, and print its counts."""

import runpy
import sys

from tests.simulated_gpu import counting, simulated_gpu
from tests.simulated_gpu.machine import settings_from_environment

sys.argv = sys.argv[1:]
with simulated_gpu(**settings_from_environment()), counting() as counts:
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        print(f"Simulated GPU: {counts}", file=sys.stderr)
