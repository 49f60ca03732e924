"""An image file with all that it holds, so that its colours can be changed and the rest kept.

Pillow cuts colour of 16 bits down to 8, so imagecodecs reads and writes that.
"""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from lista._core.errors import InputError
from lista.data.images import FORMATS, ImageFile

Tag = ExifTags.Base
# A TIFF's other tags say how its pixels are stored.
DESCRIPTIVE = Tag.ImageDescription, Tag.Make, Tag.Model, Tag.DateTime, Tag.Artist, Tag.Copyright
SAVING: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
    "PNG": {"compress_level": 3},
}
# What each format can hold. TIFF holds everything.
MODES = {"PNG": ("L", "LA", "RGB", "RGBA"), "JPEG": ("L", "RGB", "CMYK")}
MODES |= dict.fromkeys(("WEBP", "GIF"), MODES["PNG"]) | dict.fromkeys(("PPM", "BMP"), ("L", "RGB"))
PNG_DEPTH_AT, PNG_HEADER = 24, 33  # bytes


class Photograph(NamedTuple):
    name: str
    samples: np.ndarray  # (height, width, channels), upright, in the file's own type
    mode: str  # L, LA, RGB, RGBA or CMYK
    white: float
    format: str
    metadata: dict[str, Any]  # as `Image.save` takes it

    @property
    def _n_colours(self) -> int:
        return len(self.mode.removesuffix("A"))

    def colours(self) -> np.ndarray:
        """(channels, height, width) from 0 to 1, without alpha. Equal channels give one."""
        planes = np.moveaxis(self.samples[..., : self._n_colours], 2, 0)
        planes = planes[:1] if (planes == planes[:1]).all() else planes
        return np.divide(planes, self.white, dtype=np.float32, order="C")

    def with_colours(self, colours: np.ndarray) -> "Photograph":
        samples = self.samples.copy()
        for channel, plane in enumerate(
            np.broadcast_to(colours, (self._n_colours, *colours.shape[1:]))
        ):
            values = plane * np.float64(self.white)
            if samples.dtype.kind != "f":
                top = max(self.white, samples[..., channel].max())
                values = values.round().clip(np.iinfo(samples.dtype).min, top)
            samples[..., channel] = values
        return self._replace(samples=samples)

    def as_format_of(self, path: Path) -> "Photograph":
        """For a file of that name, if its format can hold all of the image."""
        if (kind := Image.registered_extensions().get(path.suffix.lower())) not in FORMATS:
            raise InputError(f"{path} must end in a suffix of {', '.join(FORMATS)}, such as .png")
        takes_16_bits = kind == "PNG" or (kind, self.mode) == ("PPM", "L")
        types = [np.uint8, np.uint16] if takes_16_bits else [np.uint8]
        fits = self.mode in MODES.get(kind, ()) and self.samples.dtype in types
        if not fits and kind not in ("TIFF", self.format):
            raise InputError(
                f"{kind} cannot hold {self.name}, which is {self.mode} in {self.samples.dtype}: "
                f"write {self.format}, or TIFF"
            )
        return self._replace(format=kind)

    def encoded(self) -> bytes:
        (height, width, channels), kind = self.samples.shape, self.samples.dtype
        if kind == np.uint8:
            return self._saved(Image.frombytes(self.mode, (width, height), self.samples.tobytes()))
        if channels == 1 and kind in (np.uint16, np.int32, np.float32):
            return self._saved(Image.fromarray(self.samples[..., 0]))
        import imagecodecs

        samples = np.ascontiguousarray(self.samples[..., 0] if channels == 1 else self.samples)
        if self.format == "TIFF":
            stored = imagecodecs.tiff_encode(
                samples,
                photometric={"L": "minisblack", "R": "rgb", "C": "separated"}[self.mode[0]],
                extrasample="unassalpha" if self.mode.endswith("A") else None,
                iccprofile=self.metadata.get("icc_profile"),
                resolution=self.metadata.get("dpi"),
                description=self.metadata["exif"].get(Tag.ImageDescription),
            )
            return bytes(stored)
        # Pillow writes the chunks of metadata for a stand-in, and they go after the real header.
        content, other = imagecodecs.png_encode(samples, 3), self._saved(Image.new("L", (1, 1)))
        chunks = other[PNG_HEADER : other.rindex(b"IDAT") - 4]
        return b"".join([content[:PNG_HEADER], chunks, content[PNG_HEADER:]])

    def _saved(self, image: Image.Image) -> bytes:
        metadata = {name: value for name, value in self.metadata.items() if value}
        image.save(file := io.BytesIO(), self.format, **metadata, **SAVING.get(self.format, {}))
        return file.getvalue()


def read_photograph(file: ImageFile) -> Photograph:
    with file.opened() as image:
        kind, tags = str(image.format), dict(getattr(image, "tag_v2", {}))
        if kind in ("PNG", "WEBP") and getattr(image, "is_animated", False):
            raise InputError(f"{file.name} has several frames; save each as its own file")
        if image.mode == "LAB":
            raise InputError(f"{file.name} is in Lab colour; save it as RGB")
        turn, samples = image.getexif().get(Tag.Orientation, 1), _deep_colour(file, image, tags)
        upright = ImageOps.exif_transpose(image)
        metadata, mode, white = _metadata(image, upright, turn), image.mode, 255.0
        if samples is not None:
            samples, white = _turned(samples, turn), 65535
            mode = mode if mode == "CMYK" else MODES["PNG"][samples.shape[2] - 1]
        elif mode.startswith(("I", "F")):
            samples, white = file.with_white(np.asarray(upright), tags)
            if tags.get(Tag.PhotometricInterpretation) == 0:
                samples = (white - samples).astype(samples.dtype)
            mode = "L"
        else:
            mode = mode if mode == "CMYK" else "L" if mode in ("1", "L", "LA") else "RGB"
            mode += "A" * image.has_transparency_data
            samples = np.asarray(upright.convert(mode))
    kind = "JPEG" if kind == "MPO" else kind  # a camera's JPEG with a preview
    return Photograph(file.name, np.atleast_3d(samples), mode, white, kind, metadata)


def _deep_colour(file: ImageFile, image: Image.Image, tags: dict[int, Any]) -> np.ndarray | None:
    """The samples as stored, if they have 16 bits and several channels."""
    if len(image.getbands()) == 1 and not image.has_transparency_data:
        return None
    with file.open() as opened:
        head = opened.read(PNG_HEADER)
        if image.format == "PPM" and (limit := image.tile[0][3][-1]) in range(256, 65536):  # type: ignore
            raise InputError(f"{file.name} is a PPM with values to {limit}; save it as PNG or TIFF")
        bits = head[PNG_DEPTH_AT] if image.format == "PNG" else tags.get(Tag.BitsPerSample, [8])[0]
        if bits != 16:
            return None
        content = head + opened.read()
    import imagecodecs

    if image.format == "PNG":
        return imagecodecs.png_decode(content)
    if tags.get(Tag.ExtraSamples) == (1,):
        raise InputError(
            f"{file.name} has premultiplied alpha in 16 bits; save it with plain alpha"
        )
    samples = imagecodecs.tiff_decode(content)
    return np.moveaxis(samples, 0, 2) if tags.get(Tag.PlanarConfiguration) == 2 else samples


def _turned(samples: np.ndarray, orientation: int) -> np.ndarray:
    """Upright, for an EXIF orientation."""
    samples = samples.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else samples
    down, across = (-1 if orientation in flips else 1 for flips in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return samples[::down, ::across]


def _metadata(image: Image.Image, upright: Image.Image, orientation: int) -> dict[str, Any]:
    info, exif, chunks = upright.info, upright.getexif(), PngImagePlugin.PngInfo()
    if image.format == "TIFF":
        exif, tags = Image.Exif(), image.getexif()
        exif.update({tag: tags[tag] for tag in DESCRIPTIVE if tag in tags})
        inner = ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo
        exif.update({tag: tags.get_ifd(tag) for tag in inner if tag in tags})
    for key in getattr(image, "text", ()):
        chunks.add_itxt(key, str(info.get(key, "")))
    for key, chunk in ("gamma", b"gAMA"), ("chromaticity", b"cHRM"):
        if key in info:
            chunks.add(chunk, np.round(np.multiply(info[key], 1e5)).astype(">u4").tobytes())
    if "srgb" in info:
        chunks.add(b"sRGB", bytes([info["srgb"]]))
    kept: dict[str, Any] = {
        key: info[key] for key in ("icc_profile", "xmp", "comment") if key in info
    }
    if "dpi" in info and min(dpi := tuple(map(float, info["dpi"]))) > 1:
        kept["dpi"] = dpi[::-1] if orientation in (5, 6, 7, 8) else dpi
    return kept | {"exif": exif, "pnginfo": chunks}


class Photographs(Sequence):
    """Files as (channels, height, width) from 0 to 1, each read when it is asked for."""

    def __init__(self, files: list[ImageFile], colour: bool) -> None:
        self.files, self.colour = files, colour

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: Any) -> Any:
        if not self.colour:
            return self.files[number].read()[None]
        photograph = read_photograph(self.files[number])
        colours = photograph.colours()
        return (1 - colours[:3]) * (1 - colours[3]) if len(colours) == 4 else colours
