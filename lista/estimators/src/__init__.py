"""Sparse-representation classification (Wright, Yang, Ganesh, Sastry & Ma 2009)."""
