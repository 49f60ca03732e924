"""How the CPU kernels are compiled and cached."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import codegen, compiler, event

Kernel = Callable[..., Any]

_FILES = [*(_HERE := Path(__file__).parent).glob("*.py"), *_HERE.parent.glob("*.py")]
_SOURCES = b"".join(path.read_bytes() for path in sorted(_FILES))
# numba's cache ignores bounds checks, and builds for two processors race for one file name.
_BUILD = f"{numba.config.BOUNDSCHECK} {numba.config.CPU_FEATURES}".encode()
_DIGEST = hashlib.sha256(_SOURCES + _BUILD).hexdigest()[:10]


class _HelperLibrary(codegen.JITCodeLibrary):
    """Code that is optimised and translated only as part of the kernel that calls it.

    numba would do both for each helper, and again at every level of calls above it.
    """

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._shared_module = self._get_module_for_linking().clone()
        self._finalized = False
        for function in self._final_module.functions:
            if not function.is_declaration:  # nothing uses it here, so it is now dropped
                function.linkage = "internal"
        super()._optimize_final_module()


class _HelperCompiler(compiler.Compiler):
    def compile_extra(self, function: Kernel) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


_INTERNAL = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "pipeline_class": _HelperCompiler,
}


class _CompileNotice(event.Listener):
    """numba reports a compilation only when its cache lacks the kernel."""

    def on_start(self, compilation: Any) -> None:
        function = compilation.data["dispatcher"].py_func
        if function.__qualname__.endswith(_DIGEST):
            logging.getLogger("lista").warning(
                "Compiling the CPU kernel `%s` for its first use; this takes some seconds.",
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
