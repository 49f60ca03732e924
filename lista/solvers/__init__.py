"""Exact solvers: one driver, and one small file for each method."""
