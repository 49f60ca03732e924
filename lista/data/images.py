"""One image file as a grey array on a scale of 0 to 1."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from lista.errors import InputError

EXTENSIONS = {".pgm", ".ppm", ".pnm", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"}
FORMATS = ("PPM", "PNG", "JPEG", "TIFF", "BMP", "WEBP")
MAX_PIXELS = 64_000_000


class ImageFile(NamedTuple):
    name: str
    open: Callable[[], IO[bytes]]

    @contextmanager
    def _image(self) -> Iterator[Image.Image]:
        too_large = f"{self.name} is too large: the limit is {MAX_PIXELS:,} pixels"
        try:
            with warnings.catch_warnings(action="ignore"), self.open() as file:
                image = Image.open(file, formats=FORMATS)
                if image.width * image.height > MAX_PIXELS:
                    raise InputError(too_large)
                if image.format == "TIFF" and getattr(image, "is_animated", False):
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
        with self._image() as image:
            # Pillow reports a TIFF's size already upright.
            turned = (
                image.getexif().get(ExifTags.Base.Orientation, 1) > 4 and image.format != "TIFF"
            )
            return image.size if turned else image.size[::-1]

    def read(self, size: Sequence[int] | None = None) -> np.ndarray:
        """Upright float32 pixels, perhaps resized. What is transparent is black."""
        with self._image() as image:
            image = ImageOps.exif_transpose(image)
            if image.mode.startswith(("I", "F")):
                pixels = np.asarray(image, np.float32) / np.float32(
                    1 if image.mode == "F" else 65535
                )
            elif image.has_transparency_data:
                grey, opacity = np.moveaxis(np.asarray(image.convert("RGBA").convert("LA")), 2, 0)
                pixels = grey / np.float32(255) * (opacity / np.float32(255))
            else:
                pixels = np.asarray(image.convert("L")) / np.float32(255)
        if not np.isfinite(pixels).all():
            raise InputError(f"{self.name} holds NaN or infinity")
        return pixels if size is None else resize(pixels, size)


def resize(pixels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """To a height and width, each new pixel the mean of those it covers."""
    if pixels.shape == tuple(size):
        return pixels
    image = Image.fromarray(pixels.astype(np.float32))
    return np.array(image.resize((size[1], size[0]), Image.Resampling.BOX))
