"""How the CPU kernels are compiled and cached."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

Kernel = Callable[..., Any]

ENABLED = not numba.config.DISABLE_JIT

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
# numba's cache ignores bounds checks, and builds for two processors race for one file name.
_BUILD = f"{numba.config.BOUNDSCHECK} {numba.config.CPU_FEATURES}".encode()
_DIGEST = hashlib.sha256(_SOURCES + _BUILD).hexdigest()[:10]
_INTERNAL = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}


class _CompileNotice(event.Listener):
    """numba reports a compilation only when its cache lacks the kernel."""

    def on_start(self, compilation: Any) -> None:
        function = compilation.data["dispatcher"].py_func
        if function.__qualname__.endswith(_DIGEST):
            logging.getLogger("lista").warning(
                "Compiling the CPU kernel `%s` for its first use; this can take half a minute.",
                function.__name__.lstrip("_"),
            )

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def kernel(function: Kernel) -> Any:
    """Compile a function that Python calls, caching it on disk where a folder is writable."""
    # numba checks only the kernel's own file for edits, so name the cache after all of them.
    function.__qualname__ += f"_{_DIGEST}"
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    if ENABLED:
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
