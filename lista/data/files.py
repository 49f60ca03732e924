"""Read a user's file or folder, whatever its kind."""

from pathlib import Path

from lista import checks
from lista.atomic import PathLike
from lista.data import arrays, images, tables
from lista.data.dataset import Dataset, Layout, Reading
from lista.data.disk import spool
from lista.data.folders import find_images, read_images
from lista.data.patches import tiled_patches
from lista.errors import InputError


def existing(path: PathLike | None, option: str) -> Path:
    if path is None:
        raise InputError(f"{option} is needed: pass {option}=PATH")
    if not (found := Path(path).expanduser()).exists():
        raise InputError(f"{option}: there is no file or folder at {path}")
    return found


def read_files(
    path: PathLike,
    reading: Reading | None = None,
    *,
    layout: Layout | None = None,
    width: int | None = None,
    scratch: Path | None = None,
) -> Dataset:
    """Rows that stay on disk, every entry finite, with their labels if they have any.

    Args:
        layout, width: A model's, to read the file as its training data was read.
        scratch: The folder for the temporary file that holds decoded rows.
    """
    path, reading = existing(path, "path"), reading or Reading()
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in arrays.EXTENSIONS:
        dataset = arrays.read_array(path, reading, width, scratch)
        if layout and dataset.signals.shape[1] == width:
            dataset.signals = _in_pixel_order(dataset, layout)
    elif suffix in tables.EXTENSIONS:
        dataset = tables.read_table(path, reading, layout, width, scratch)
    elif not (path.is_dir() or suffix in {".zip", *images.EXTENSIONS}):
        kinds = " ".join(
            sorted({".zip", *images.EXTENSIONS, *arrays.EXTENSIONS, *tables.EXTENSIONS})
        )
        raise InputError(f"{path} is not a folder, or one of: {kinds}")
    elif layout and "patch_size" in layout:
        files, skipped = find_images(path, reading)
        dataset = Dataset(
            spool(tiled_patches(files, layout["patch_size"]), scratch), skipped=skipped
        )
    else:
        dataset = read_images(path, reading, layout, scratch)
    if width is not None and dataset.signals.shape[1] != width:
        found = dataset.signals.shape[1]
        raise InputError(f"{path} has rows of {found} values, but the model takes {width}")
    checks.require_finite(dataset.signals, str(path))
    return dataset


def _in_pixel_order(dataset: Dataset, layout: Layout) -> checks.Rows:
    """Flat rows are taken as they are; rows that were matrices follow the model's pixel order."""
    signals, size = dataset.signals, dataset.layout.get("image_size")
    if size is None or "column_major" in dataset.layout or "image_size" not in layout:
        return signals
    if size != layout["image_size"]:
        raise InputError(f"the images are {size}, but the model takes {layout['image_size']}")
    if not layout.get("column_major"):
        return signals
    return checks.LazyRows(
        lambda rows: signals[rows].reshape(-1, *size).swapaxes(1, 2).reshape(-1, signals.shape[1]),
        len(signals),
    )
