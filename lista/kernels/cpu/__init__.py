"""Serial numba kernels that release the GIL, and the thread pool that runs them."""

import numba

if numba.config.DISABLE_JIT:  # their vector types do not exist in the interpreter
    raise ImportError("NUMBA_DISABLE_JIT is set")
