import struct
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

from lista import InputError, load_images
from lista.data import archives
from lista.data.dataset import Reading
from lista.data.files import read_files

PIXELS = (np.add.outer(3 * np.arange(24), 5 * np.arange(16)) + 40).astype(np.uint8)


def save_turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save(
        path, exif=exif, **({"quality": 98} if "jpg" in path.name else {})
    )


def saver(pixels, mode=None):
    return lambda path: Image.fromarray(pixels).convert(mode).save(path)


def tiff(pixels, white_is_zero=False):
    """By hand, since Pillow writes few of these."""
    kind = "uif".index(pixels.dtype.kind) + 1
    tags = {256: 16, 257: 24, 258: 8 * pixels.itemsize, 262: int(not white_is_zero), 273: 8}
    tags |= {279: pixels.nbytes, 339: kind}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    content = struct.pack("<2sHI", b"II", 42, 8 + pixels.nbytes) + pixels.tobytes()
    return lambda path: path.write_bytes(
        content + struct.pack("<H", len(tags)) + entries + bytes(4)
    )


DEEP = PIXELS.astype(np.uint16) * 257
VARIANTS = {
    "grey.pgm": saver(PIXELS),
    "UPPER.PNG": saver(PIXELS),
    "colour.bmp": saver(PIXELS, "RGB"),
    "alpha.png": saver(PIXELS, "RGBA"),
    "grey alpha.png": saver(PIXELS, "LA"),
    "palette.png": saver(PIXELS, "P"),
    "cmyk.tif": saver(PIXELS, "CMYK"),
    "deep.png": saver(DEEP),
    "deep.tiff": saver(DEEP),
    "deep.pgm": lambda path: path.write_bytes(b"P5 16 24 65535\n" + DEEP.astype(">u2").tobytes()),
    "twelve.pgm": lambda path: path.write_bytes(
        b"P5 16 24 4080\n" + (PIXELS.astype(int) * 16).astype(">u2").tobytes()
    ),
    "unsigned.tif": tiff(DEEP.astype("<u4") * 65537),
    "signed.tif": tiff((DEEP.astype("<u4") * 65537 // 2).astype("<i4")),
    "deep in 32 bits.tif": saver(DEEP.astype("<i4")),
    "float.tif": tiff((PIXELS / 255).astype("<f4")),
    "inverted.tif": tiff(255 - PIXELS, True),
    "inverted deep.tif": tiff(65535 - DEEP, True),
    "inverted float.tif": tiff((1 - PIXELS / 255).astype("<f4"), True),
    "large.png": saver(np.kron(PIXELS, np.ones((3, 3), np.uint8))),
    "turned.jpg": save_turned,
    "turned.png": save_turned,
    "turned.tif": save_turned,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_each_way_of_saving_gives_the_same_row(name, tmp_path):
    VARIANTS[name](tmp_path / name)
    row = read_files(tmp_path / name, layout={"image_size": [24, 16]}).signals[:]
    np.testing.assert_allclose(
        row, PIXELS.reshape(1, -1) / 255, atol=0.01 if "jpg" in name else 1e-4
    )
    if name != "large.png":
        assert read_files(tmp_path).layout["image_size"] == [24, 16]


@pytest.fixture
def folder(tmp_path):
    for person in unicodedata.normalize("NFD", "Zoë"), "李":
        (tmp_path / "faces" / person).mkdir(parents=True)
        for name in "1.png", "2.JPG":
            saver(PIXELS)(tmp_path / "faces" / person / name)
        for stray in "._1.png", ".DS_Store", "notes.txt":
            (tmp_path / "faces" / person / stray).write_bytes(b"\0\5")
    return tmp_path / "faces"


def zipped(folder):
    with zipfile.ZipFile(folder.with_suffix(".zip"), "w") as archive:
        for file in folder.rglob("*"):
            archive.write(file, file.relative_to(folder.parent))
        archive.writestr("__MACOSX/faces/1.png", b"\0")
    return folder.with_suffix(".zip")


def test_folders_and_zips_agree_and_count_strays(folder):
    loose, packed = read_files(folder), read_files(zipped(folder))
    assert loose.labels.tolist() == packed.labels.tolist() == ["Zoë", "Zoë", "李", "李"]
    np.testing.assert_array_equal(loose.signals[:], packed.signals[:])
    images, labels, names = load_images(folder)
    np.testing.assert_equal((images.reshape(4, -1), labels), (loose.signals[:], loose.labels))
    assert load_images(folder / names[-1], (5, 7)).images.shape == (1, 5, 7)
    assert (loose.skipped, packed.skipped) == (6, 7)
    assert read_files(folder / "李").labels is None


def test_a_damaged_or_misplaced_image_is_named(folder):
    (folder / "李" / "3.png").write_bytes((folder / "李" / "1.png").read_bytes()[:50])
    with pytest.raises(InputError, match="李/3.png is damaged"):
        read_files(folder)
    (folder / "李" / "3.png").rename(folder / "3.png")
    with pytest.raises(InputError, match="3.png is not directly in one of the class sub-folders"):
        read_files(folder)


def test_an_unknown_encoding_of_names_is_refused(folder):
    with pytest.raises(InputError, match="data.encoding=nothing is not a text encoding"):
        read_files(zipped(folder), Reading(encoding="nothing"))


@pytest.mark.parametrize("name", ["a.png", "shares.npy"])
def test_pixels_come_in_the_order_of_training(name, tmp_path):
    FORMS[name](tmp_path / name)
    found = read_files(tmp_path / name, layout={"image_size": [24, 16], "column_major": True})
    np.testing.assert_allclose(found.signals[:][0], PIXELS.ravel("F") / 255, 1e-6)


def test_limits(folder, monkeypatch):
    monkeypatch.setattr(archives, "MAX_TOTAL_BYTES", 100)
    with pytest.raises(InputError, match="the limit is 100"):
        read_files(zipped(folder))
    (folder / "huge.pgm").write_bytes(b"P5 9000 9000 255\n")
    with pytest.raises(InputError, match="huge.pgm is too large: the limit is 64,000,000"):
        read_files(folder / "huge.pgm")


def test_images_are_known_by_their_content(tmp_path):
    for name, kind in ("a.happy", "GIF"), ("b", "PNG"), ("c.dat", "PPM"), ("yaleB1.pgm.bad", "PPM"):
        Image.fromarray(PIXELS).save(tmp_path / name, kind)
    (tmp_path / "notes.txt").write_text("P1 3 4\n")
    assert load_images(tmp_path).names == ["a.happy", "b", "c.dat"]
    assert read_files(tmp_path / "c.dat").summary() == "1 rows of 384 values, no labels"


def test_a_float_image_beyond_one_needs_its_white(tmp_path):
    Image.fromarray(PIXELS.astype(np.float32)).save(path := tmp_path / "a.tif")
    with pytest.raises(InputError, match="data.pixel_scale="):
        read_files(path)
    trained = read_files(path, Reading(pixel_scale=255))
    for dataset in trained, read_files(path, layout=trained.layout):
        np.testing.assert_allclose(dataset.signals[:][0], PIXELS.ravel() / 255, 1e-6)
    older = read_files(path, layout={"image_size": [24, 16]})
    np.testing.assert_array_equal(older.signals[:][0], PIXELS.ravel())


FORMS = {
    "a.png": saver(PIXELS),
    "bytes.npy": lambda path: np.save(path, PIXELS[None]),
    "deep.npy": lambda path: np.save(path, DEEP[None]),
    "floats.npy": lambda path: np.save(path, PIXELS[None] / 1),
    "shares.npy": lambda path: np.save(path, PIXELS[None] / 255),
}


@pytest.mark.parametrize("later", FORMS)
@pytest.mark.parametrize("first", FORMS)
def test_pixels_come_on_the_scale_of_training(first, later, tmp_path):
    FORMS[first](tmp_path / first), FORMS[later](tmp_path / later)
    trained = read_files(tmp_path / first)
    found = read_files(tmp_path / later, layout=trained.layout, width=PIXELS.size)
    np.testing.assert_allclose(found.signals[:], trained.signals[:], 1e-6)


def test_an_unknown_white_is_asked_for(tmp_path):
    np.save(tmp_path / "a.npy", PIXELS[None] * 16.0)
    saver(PIXELS)(path := tmp_path / "a.png")
    layout = read_files(tmp_path / "a.npy").layout
    with pytest.raises(InputError, match="data.pixel_scale="):
        read_files(path, layout=layout)
    found = read_files(path, Reading(pixel_scale=4080), layout=layout).signals[:]
    np.testing.assert_allclose(found[0], PIXELS.ravel() * 16.0, 1e-6)


@pytest.mark.parametrize(
    "option", [{"labels": 0}, {"pixel_scale": 9}, {"drop": 0}, {"encoding": "cp437"}]
)
def test_no_option_is_ignored(option, folder):
    with pytest.raises(InputError, match="data.{}".format(*option)):
        read_files(folder, Reading(**option))
