"""Work through many rows, a few at a time."""

from collections.abc import Callable, Iterable, Iterator

import torch

from lista._core.memory import ALWAYS_FITS, free_on_card
from lista._core.progress import progress_bar

# The entries in a chunk.
CACHED = 2**18  # torch's element-wise steps on so many stay in a CPU's cache
STREAMED = 2**20  # read, checked or written at a time
SLAB = 2**22  # enough to keep a kernel's threads busy
GPU_SLAB = 2**25  # at most
GPU_BYTES = 256  # of a card's free memory for each entry of a slab: 32 float64 temporaries
LEAST_ROWS = 64  # in a slab, so that they share each pass over a large dictionary


def chunks(
    n_rows: int, width: int, entries: int = STREAMED, least: int = 1, title: str | None = None
) -> Iterable[slice]:
    """Slices of about `entries` entries and at least `least` rows. A `title` shows progress."""
    height = max(least, entries // width)
    if 0 < n_rows <= height and title is None:  # a call on one row has no microsecond to spare
        return (slice(0, n_rows),)
    return _shown(n_rows, height, title)


def _shown(n_rows: int, height: int, title: str | None) -> Iterator[slice]:
    with progress_bar(title is not None, title or "", n_rows, "row") as bar:
        for start in range(0, n_rows, height):
            yield (rows := slice(start, min(start + height, n_rows)))
            bar.update(rows.stop - start)


def _slab_height(n_rows: int, width: int, device: torch.device, entries: int, least: int) -> int:
    if device.type != "cpu":
        entries = GPU_SLAB
    if device.type == "cuda" and n_rows * width * GPU_BYTES > ALWAYS_FITS:
        entries = min(entries, free_on_card(device) // GPU_BYTES)
    return max(least, entries // width)


def slabs(
    n_rows: int,
    width: int,
    device: torch.device,
    entries: int = SLAB,
    title: str | None = None,
    least: int = LEAST_ROWS,
) -> Iterable[slice]:
    """`chunks` to compute on: of `entries` on a CPU, and on a GPU of what its free memory holds."""
    return chunks(n_rows, 1, _slab_height(n_rows, width, device, entries, least), title=title)


def in_slabs[T](
    work: Callable[[slice], T],
    n_rows: int,
    width: int,
    device: torch.device,
    entries: int = SLAB,
    title: str | None = None,
    least: int = LEAST_ROWS,
) -> Iterator[tuple[slice, T]]:
    """`slabs`, each with its `work`. Whenever a card's memory runs out, they go on at half size."""
    start, height = 0, _slab_height(n_rows, width, device, entries, least)
    with progress_bar(title is not None, title or "", n_rows, "row") as bar:
        while start < n_rows:
            rows = slice(start, min(start + height, n_rows))
            try:
                done = [(rows, work(rows))]
            except torch.OutOfMemoryError:
                if not (height := (rows.stop - start) // 2):
                    raise
                continue  # only now does the traceback let go of the failed slab's tensors
            yield done.pop()
            bar.update(rows.stop - start)
            start = rows.stop
