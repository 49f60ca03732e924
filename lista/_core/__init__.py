"""Plumbing that knows no mathematics: errors, checks, conversion, chunks, storage, progress."""
