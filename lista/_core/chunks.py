"""Work through many rows, a few at a time."""

from collections.abc import Iterator

CHUNK_ENTRIES = 2**20


def chunks(n_rows: int, width: int) -> Iterator[slice]:
    height = max(1, CHUNK_ENTRIES // width)
    return (slice(start, min(start + height, n_rows)) for start in range(0, n_rows, height))
