"""Triton kernels. Importing one needs Triton; `lista.kernels.backend` decides whether to."""
