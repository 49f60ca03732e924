"""Time a call in an older checkout of the library, in a process of its own."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from lista._core.timing import Timed
from scripts.benchmarks.timing import in_process

_PROGRAM = """
checkout, file = sys.argv[1:]
sys.path.insert(0, checkout)
import logging, time, torch, lista
assert lista.__file__.startswith(checkout), f"{checkout} has no package lista"
notices = []
logging.getLogger("lista").addFilter(notices.append)
names, times = torch.load(file), []
exec(names["warm_up"], {"lista": lista}, names)
while not times or sum(times) < names["budget"]:
    start = time.perf_counter()
    result = eval(names["timed"], {"lista": lista}, names)
    times.append(time.perf_counter() - start)
assert not [n for n in notices if "cannot run" in n.getMessage()], "its kernels cannot run"
codes = eval(names["codes"], {"result": result}, names).detach()
torch.save((min(times), codes), file)
"""


def in_checkout(checkout: Path, warm_up: str, timed: str, codes: str, **names: Any) -> Timed:
    """The best time of the expression `timed`, and `codes`, which sees its `result`."""
    with tempfile.TemporaryDirectory() as folder:
        job = {"warm_up": warm_up, "timed": timed, "codes": codes, "budget": 2.0}
        torch.save(names | job, file := Path(folder, "job.pt"))
        in_process(_PROGRAM, checkout, file)
        return Timed(*torch.load(file))
