"""Work through many rows, a few at a time."""

from collections.abc import Iterator

import torch

from lista._core.progress import progress_bar

# The entries in a chunk.
CACHED = 2**18  # torch's element-wise steps on so many stay in a CPU's cache
STREAMED = 2**20  # read, checked or written at a time
SLAB = 2**22  # enough to keep a kernel's threads busy
GPU_SLAB = 2**25


def chunks(
    n_rows: int, width: int, entries: int = STREAMED, least: int = 1, title: str | None = None
) -> Iterator[slice]:
    """Slices of about `entries` entries and at least `least` rows. A `title` shows progress."""
    height = max(least, entries // width)
    with progress_bar(title is not None, title or "", n_rows, "row") as bar:
        for start in range(0, n_rows, height):
            yield (rows := slice(start, min(start + height, n_rows)))
            bar.update(rows.stop - start)


def slabs(
    n_rows: int, width: int, device: torch.device, entries: int = SLAB, title: str | None = None
) -> Iterator[slice]:
    """`chunks` to compute on: of `entries` on a CPU, and larger on a GPU."""
    return chunks(n_rows, width, entries if device.type == "cpu" else GPU_SLAB, 64, title)
