"""One image file as a grey array on a scale of 0 to 1."""

import functools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from lista._core.errors import InputError
from lista._core.images import resize

_NAMED = re.compile(r"\.(p[gpn]m|png|jpe?g|tiff?|bmp|webp|gif)$", re.I)
FORMATS = ("PPM", "PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF")
MAX_PIXELS = 64_000_000
AS_STORED = 0.0  # in place of a white, for older models: floats of any size pass unscaled


class ImageFile(NamedTuple):
    name: str
    open: Callable[[], IO[bytes]]
    white: float | None = None  # of 32-bit pixels, whose format does not fix it

    def is_image(self) -> bool:
        """By its content. One named as an image counts too, so that its damage is reported."""
        if _NAMED.search(self.name):
            return True
        # A table that starts with "P1 3 4" would pass for a PPM.
        text = PurePosixPath(self.name).suffix.lower() in (".txt", ".csv", ".tsv")
        try:
            with warnings.catch_warnings(action="ignore"), self.open() as file:
                return bool(Image.open(file, formats=FORMATS[text:]))
        except Exception as error:  # decoders raise many kinds
            return isinstance(error, Image.DecompressionBombError)

    @contextmanager
    def opened(self) -> Iterator[Image.Image]:
        too_large = f"{self.name} is too large: the limit is {MAX_PIXELS:,} pixels"
        try:
            with warnings.catch_warnings(action="ignore"), self.open() as file:
                image = Image.open(file, formats=FORMATS)
                if image.width * image.height > MAX_PIXELS:
                    raise InputError(too_large)
                if image.format in ("TIFF", "GIF") and getattr(image, "is_animated", False):
                    raise InputError(f"{self.name} has several pages; save each as its own file")
                yield image
        except InputError:
            raise
        except Image.DecompressionBombError:
            raise InputError(too_large) from None
        except Exception as error:  # decoders raise many kinds
            raise InputError(f"{self.name} is damaged, or is not an image: {error}") from None

    def size(self) -> tuple[int, int]:
        """The upright height and width."""
        with self.opened() as image:
            turned = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            # Pillow reports a TIFF's size already upright.
            return image.size if turned and image.format != "TIFF" else image.size[::-1]

    def has_32_bits(self) -> bool:
        with self.opened() as image:
            return image.mode in ("I", "F") and image.format == "TIFF"

    def read(self, size: Sequence[int] | None = None) -> np.ndarray:
        """Upright float32 pixels, perhaps resized. What is transparent is black."""
        with self.opened() as image:
            tags = dict(getattr(image, "tag_v2", {}))
            image = ImageOps.exif_transpose(image)
            if image.mode.startswith(("I", "F")):
                pixels = self._deep(np.asarray(image), tags)
            elif image.has_transparency_data:
                grey, opacity = np.moveaxis(np.asarray(image.convert("RGBA").convert("LA")), 2, 0)
                pixels = grey / np.float32(255) * (opacity / np.float32(255))
            else:
                pixels = np.asarray(image.convert("L")) / np.float32(255)
        if not np.isfinite(pixels).all():
            raise InputError(f"{self.name} holds NaN or infinity")
        return pixels if size is None else resize(pixels, size)

    def _deep(self, values: np.ndarray, tags: dict[int, Any]) -> np.ndarray:
        """Pixels of over 8 bits, which Pillow neither scales nor inverts."""
        values, white = self.with_white(values, tags)
        pixels = values.astype(np.float32) / np.float32(white)
        return 1 - pixels if tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else pixels

    def with_white(self, values: np.ndarray, tags: dict[int, Any]) -> tuple[np.ndarray, float]:
        """Grey values of over 8 bits in the type that the file has, and the value of white."""
        bits = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
        signed = tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 2
        white: float = 2 ** (bits - signed) - 1
        if values.dtype.kind == "f":
            if self.white is None and values.max() > 2:
                raise InputError(
                    f"{self.name} has values up to {values.max():g}: give the value of white, "
                    "as in data.pixel_scale=255"
                )
            white = self.white or 1
        elif bits == 32:
            values = values if signed else values.view(np.uint32)
            # Pillow itself saves 16-bit pixels in 32 bits.
            white = self.white or (white if values.max() > 65535 else 65535)
        else:
            values = values.astype(np.int16 if signed else np.uint16)
        return values, white


def on_disk(path: Path, name: str) -> ImageFile:
    return ImageFile(name, functools.partial(path.open, "rb"))  # type: ignore[arg-type]
