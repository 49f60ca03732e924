"""Triton kernels. Importing one needs Triton; `lista.kernels.dispatch` decides whether to."""
