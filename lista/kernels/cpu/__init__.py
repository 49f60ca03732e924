"""Serial numba kernels that release the GIL, and the thread pool that runs them."""
