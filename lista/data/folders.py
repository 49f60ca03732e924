"""A folder or zip of images, with one sub-folder a class or none."""

import functools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from lista._core import checks
from lista._core.atomic import PathLike
from lista._core.errors import InputError
from lista._core.images import Layout
from lista.data import images
from lista.data.archives import open_zip
from lista.data.dataset import Dataset, Reading
from lista.data.disk import spool
from lista.data.images import ImageFile
from lista.data.patches import tiled_patches

DEFAULT_PIXELS = 1024  # images are shrunk to about this many, unless a size is given
MAX_ROW_PIXELS = 2**20
SPOILT = "yaleB*.pgm.bad"  # images that Yale B's authors set aside


def _walk(folder: Path, seen: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) not in seen:  # a link may point back up
        for entry in folder.iterdir():
            if entry.is_dir():
                yield from _walk(entry, seen | {real})
            elif not entry.is_fifo():  # opening one would wait for ever
                yield entry


def find_images(path: Path, reading: Reading) -> tuple[list[ImageFile], int]:
    """The images in order of name, and the number of other files."""
    if path.is_dir():
        found = [images.on_disk(file, file.relative_to(path).as_posix()) for file in _walk(path)]
    elif path.suffix.lower() == ".zip":
        archive = open_zip(path, reading.encoding)
        found = [
            ImageFile(member.filename.replace("\\", "/"), functools.partial(archive.open, member))
            for member in archive.infolist()
            if not member.is_dir()
        ]
    else:
        return [images.on_disk(path, path.name)._replace(white=reading.pixel_scale)], 0

    kept, excluded = [], [*reading.exclude, SPOILT]
    for file in found:
        parts = PurePosixPath(file.name).parts
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in parts)
        if not hidden and not any(fnmatch(parts[-1], p) for p in excluded) and file.is_image():
            # macOS spells accents as two characters, and a name need not be valid text at all.
            name = os.fsencode(file.name).decode(errors="backslashreplace")
            kept.append(ImageFile(normalize("NFC", name), file.open, reading.pixel_scale))
    if not kept:
        kinds = ", ".join(images.FORMATS)
        raise InputError(f"{path} holds no images ({kinds}) among its {len(found)} files")
    return sorted(kept, key=lambda file: file.name), len(found) - len(kept)


def folder_labels(names: list[str]) -> np.ndarray | None:
    """Each image's sub-folder, below any folder that holds them all."""
    folders = [name.split("/")[:-1] for name in names]
    shared = len(os.path.commonprefix(folders))
    depths = {len(folder) - shared: name for folder, name in zip(folders, names, strict=True)}
    if set(depths) == {0}:
        return None
    if set(depths) != {1}:
        odd = depths[0] if 0 in depths else depths[max(depths)]
        raise InputError(
            f"{odd} is not directly in one of the class sub-folders, so its class is unclear: "
            "move it, point data.path at the folder of classes, or pass data.labels=none"
        )
    return np.array([folder[shared] for folder in folders])


def _common_size(files: list[ImageFile], pixels: int = DEFAULT_PIXELS) -> list[int]:
    """The most usual size among a sample, shrunk to about so many pixels."""
    sizes = Counter(file.size() for file in files[:: max(1, len(files) // 200)])
    height, width = sizes.most_common(1)[0][0]
    shrink = min(1.0, (pixels / (height * width)) ** 0.5)
    return [max(1, round(height * shrink)), max(1, round(width * shrink))]


def checked_size(size: Sequence[int], limit: int) -> list[int]:
    sides = [checks.count(side, "each side of the image size") for side in np.ravel(size).tolist()]
    if len(sides) != 2 or sides[0] * sides[1] > limit:
        raise InputError(f"the image size must be [height,width], of at most {limit:,} pixels")
    return sides


def read_images(
    path: Path, reading: Reading, layout: Layout | None, scratch: Path | None
) -> Dataset:
    """Whole images as rows. With a model's `layout`, as it was trained, and without labels."""
    if not (reading.labels is None or reading.unlabelled or reading.label_file):
        raise InputError("the labels of images are their sub-folders, or data.labels=FILE.npy")
    files, skipped = find_images(path, reading)
    if layout and "patch_size" in layout:
        return Dataset(spool(tiled_patches(files, layout["patch_size"]), scratch), skipped=skipped)
    names = [file.name for file in files]
    labels = folder_labels(names) if reading.labels is None and layout is None else None
    if layout is None:
        if reading.pixel_scale and not any(file.has_32_bits() for file in files):
            raise InputError("data.pixel_scale= does not apply to images under 32 bits")
        layout = Layout(image_size=reading.image_size or _common_size(files), pixel_scale=1.0)
    if "image_size" not in layout:
        raise InputError("the model was not trained on images, so it cannot read them")
    size = checked_size(layout["image_size"], MAX_ROW_PIXELS)
    rows = (file.read(size).reshape(1, -1) for file in files)
    notes = [f"Images: grey, {size[0]}x{size[1]}"]
    return Dataset(spool(rows, scratch), labels, names, layout.copy(), skipped, notes=notes)


class Images(NamedTuple):
    images: np.ndarray
    labels: np.ndarray | None
    names: list[str]


def load_images(
    path: PathLike, size: Sequence[int] | str | None = None, pixel_scale: float | None = None
) -> Images:
    """Read a file, a folder or a zip of images.

    Each one's label is its sub-folder, if there are several. Other files are skipped.

    Args:
        size: (height, width), or "full" for the commonest size. By default that size is shrunk
            to about 1,024 pixels, as the commands shrink it.
        pixel_scale: The value of white in 32-bit TIFFs, such as 255 for floats up to that.

    Returns:
        Grey float32 `images` from 0 to 1, (count, height, width), their `labels` and their `names`.

    >>> from PIL import Image
    >>> Image.new("L", (40, 30), 255).save("white.png")
    >>> lista.load_images("white.png", (1, 2)).images.tolist()
    [[[1.0, 1.0]]]
    """
    if not (path := Path(path).expanduser()).exists():
        raise InputError(f"there is no file or folder at {path}")
    white = None if pixel_scale is None else checks.number(pixel_scale, "pixel_scale")
    files, _ = find_images(path, Reading(pixel_scale=white))
    names = [file.name for file in files]
    labels = folder_labels(names)
    if size is None or isinstance(size, str):
        full = size is not None and checks.choice(size, "a named size", ("full",))
        size = _common_size(files, images.MAX_PIXELS if full else DEFAULT_PIXELS)
    size = checked_size(size, images.MAX_PIXELS)
    pixels = np.empty((len(files), *size), np.float32)
    for image, file in zip(pixels, files, strict=True):
        image[:] = file.read(size)
    return Images(pixels, labels, names)
