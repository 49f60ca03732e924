"""How the CPU kernels are compiled and cached."""

import contextlib
import gc
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from lista.kernels.cpu.linking import HelperCompiler, KernelCompiler
from lista.kernels.cpu.simd import AMX

Kernel = Callable[..., Any]

_FILES = [*(_HERE := Path(__file__).parent).glob("*.py"), *_HERE.parent.glob("*.py")]
_SOURCES = b"".join(path.read_bytes() for path in sorted(_FILES))
# numba's cache ignores bounds checks, and builds for two processors race for one file name.
_BUILD = f"{numba.config.BOUNDSCHECK} {numba.config.CPU_FEATURES} {AMX}".encode()
_DIGEST = hashlib.sha256(_SOURCES + _BUILD).hexdigest()[:10]


_INTERNAL: dict[str, Any] = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
}
_INTERNAL["pipeline_class"] = HelperCompiler


class _Compilations(event.Listener):
    """numba reports one only when its cache lacks the kernel."""

    collecting, announced = False, False

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__qualname__.endswith(_DIGEST):
            if not self.announced:
                notice = "Compiling the CPU kernels for their first use, which takes some seconds."
                logging.getLogger("lista").warning(notice)
            # Each collection would walk all of torch's objects, and find next to nothing.
            self.collecting, self.announced = gc.isenabled(), True
            gc.disable()

    def on_end(self, compilation: Any) -> None:
        if (
            compilation.data["dispatcher"].py_func.__qualname__.endswith(_DIGEST)
            and self.collecting
        ):
            gc.enable()


event.register("numba:compile", _Compilations())


def kernel(function: Kernel) -> Any:
    """Compile a function that Python calls, caching it on disk where a folder is writable."""
    # numba checks only the kernel's own file for edits, so name the cache after all of them.
    function.__qualname__ += f"_{_DIGEST}"
    options = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": KernelCompiler}
    compiled = numba.njit(nogil=True, **options)(function)
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def routine(function: Kernel) -> Any:
    """Compile a helper that allocates nothing, and so needs no reference counting."""
    return numba.njit(_nrt=False, **_INTERNAL)(function)


def inlined(function: Kernel) -> Any:
    """Compile a `routine` that is too small to be worth a call."""
    return numba.njit(_nrt=False, forceinline=True, **_INTERNAL)(function)


def allocating(function: Kernel) -> Any:
    """Compile a helper that creates arrays."""
    return numba.njit(**_INTERNAL)(function)
