import json
import zipfile
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lista
from lista.cli import main
from lista.data.images import on_disk
from lista.data.photographs import read_photograph

PIXELS = np.random.default_rng(0).integers(60, 200, (12, 18, 4), np.uint8)
DEEP = np.random.default_rng(0).integers(9000, 50000, (12, 18, 4), np.uint16)
EIGHT_BITS = "L.png LA.png RGB.png RGBA.png L.pgm RGB.bmp RGBA.tif CMYK.tif RGBA.webp"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture(autouse=True)
def model(here):
    lista.Denoiser(depth=8, n_filters=64).save("denoiser.safetensors")
    return lista.load_denoiser("denoiser.safetensors")


def denoise(source, output, *words):
    main(["denoise", "model=.", f"input={source}", f"output={output}", "device=cpu", *words])


def refuses(message, *words):
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        denoise(*words)


def save(name, mode="L", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(PIXELS)
    (image if "A" in mode else image.convert("RGB")).convert(mode).save(name, **options)


@pytest.mark.parametrize("name", EIGHT_BITS.split())
def test_8_bits_get_the_models_result_and_keep_their_alpha(name, model):
    save(name, mode := Path(name).stem)
    denoise(name, "out/", "sigma=25/255")
    before, after = (np.atleast_3d(Image.open(path)) for path in (name, f"out/{name}"))
    count = len(mode.removesuffix("A"))
    expected = model(np.moveaxis(before[None, ..., :count], 3, 1), 25 / 255)[0].movedim(0, 2)
    assert Image.open(f"out/{name}").mode == mode and (after != before).any()
    assert abs(after[..., :count] - 255 * expected.clamp(0, 1).numpy()).max() < 0.501
    assert (after[..., count:] == before[..., count:]).all()


@pytest.mark.parametrize(
    ("kind", "channels"), [*(("png", n) for n in (1, 2, 3, 4)), *(("tiff", n) for n in (1, 3, 4))]
)
def test_16_bits_are_kept(kind, channels, model):
    samples, count = DEEP[..., :channels].copy(), 1 if channels < 3 else 3
    options = {"extrasample": "unassalpha"} if (kind, channels) == ("tiff", 4) else {}
    imagecodecs.imwrite(f"in.{kind}", samples.squeeze(), **options)
    for output in "out.png", "out.tif":
        denoise(f"in.{kind}", output, "sigma=0.1")
        after = np.atleast_3d(imagecodecs.imread(output))
        assert after.dtype == np.uint16 and (after[..., count:] == samples[..., count:]).all()
        assert (
            abs(after[..., :count] - 65535 * model(samples[..., :count], 0.1).numpy()).max() < 0.6
        )
    refuses("JPEG cannot hold", f"in.{kind}", "out.jpg")


@pytest.mark.parametrize("kind", [np.float32, np.int16, np.int32])
def test_other_tiffs_keep_their_type(kind):
    samples = (DEEP[..., 0] / (65535 if kind is np.float32 else 2) - 0.2).astype(kind)
    imagecodecs.imwrite("in.tif", samples)
    denoise("in.tif", "out.tif", "sigma=1e-7")
    assert imagecodecs.imread("out.tif").dtype == kind
    np.testing.assert_allclose(imagecodecs.imread("out.tif"), samples, atol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["in.jpg", "in.tif", "deep.png"])
def test_the_picture_stays_upright_with_its_metadata(name, orientation):
    (exif := Image.Exif()).update({274: orientation, 315: "Ann"})
    options = {"exif": exif, "icc_profile": PROFILE, "dpi": (300, 300)}
    save(name, "RGB", **options)
    if name == "deep.png":
        photograph = read_photograph(on_disk(Path(name), name))
        deep = photograph._replace(samples=DEEP[..., :3], metadata=options)
        Path(name).write_bytes(deep.encoded())
    denoise(name, "out/", "sigma=1e-7")
    before, after = (ImageOps.exif_transpose(Image.open(path)) for path in (name, f"out/{name}"))
    assert abs(np.asarray(after, float) - np.asarray(before)).mean() < 4 * (name == "in.jpg") + 1e-9
    assert after.info["icc_profile"] == PROFILE and round(after.info["dpi"][0]) == 300
    assert Image.open(f"out/{name}").getexif()[315] == "Ann"


def test_a_palette_keeps_its_colours_transparency_and_text():
    (text := PngImagePlugin.PngInfo()).add_text("Title", "Zoë")
    Image.fromarray(PIXELS[..., :3]).quantize(9).save("in.png", transparency=2, pnginfo=text)
    denoise("in.png", "out.png", "sigma=1e-7")
    assert Image.open("out.png").tobytes() == Image.open("in.png").convert("RGBA").tobytes()
    assert Image.open("out.png").text == {"Title": "Zoë"}
    refuses("JPEG cannot hold", "in.png", "out.jpg")
    refuses("must end in", "in.png", "out.npy")


def test_grey_that_is_stored_as_colour_is_cleaned_as_grey():
    save("grey.png")
    Image.open("grey.png").convert("RGB").save("colour.png")
    denoise(".", "out")
    assert (
        Image.open("out/colour.png").tobytes()
        == Image.open("out/grey.png").convert("RGB").tobytes()
    )


def test_a_folder_keeps_its_names_and_goes_on_after_a_damaged_file(capsys):
    names = {"a.png", "a.jpg", "sub/a.png", "scan"}
    for name in names:
        save(f"in/{name}", format="JPEG" if "jpg" in name else "PNG")
    Path("in/notes.txt").write_text("no image")
    Path("in/broken.png").write_bytes(Path("in/a.png").read_bytes()[:99])
    frames = [Image.fromarray(PIXELS[..., channel]) for channel in range(2)]
    frames[0].save("in/moving.png", save_all=True, append_images=frames[1:])
    for _ in range(2):  # the output is then within the input
        refuses("2 of the 6 images", "in", "in/out", "overwrite=true")
        written = [path for path in Path("in/out").rglob("*") if path.is_file()]
        assert {path.relative_to("in/out").as_posix() for path in written} == names
    said = capsys.readouterr().err
    assert "broken.png is damaged" in said and "several frames" in said and "Skipped 1 " in said
    assert Image.open("in/out/a.jpg").format == "JPEG"


def test_nothing_is_replaced_unasked():
    for name in "in/a.png", "in/b.png", "out/b.png":
        save(name)
    old = Path("out/b.png").read_bytes()
    refuses("b.png exists", "in", "out")
    refuses("b.png exists", "in/a.png", "out/b.png")
    refuses("is an input too", "in", "in", "overwrite=true")
    refuses("is an input too", "in/a.png", "in/a.png", "overwrite=true")
    refuses("must be a folder", "in", "out/b.png")
    refuses("pass 25/255", "in", "new", "sigma=25")
    assert [path.read_bytes() for path in Path("out").iterdir()] == [old]
    denoise("in", "out", "overwrite=true")
    assert Path("out/b.png").read_bytes() != old


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_zip_stays_within_the_output_and_its_clashes_are_refused(here):
    save("a.png")
    with zipfile.ZipFile("in.zip", "w") as archive:
        for name in "a.png", f"{here}/b.png", "../c.png":
            archive.writestr(zipfile.ZipInfo(name), Path("a.png").read_bytes())
    denoise("in.zip", "out")
    assert len([*Path("out").rglob("*.png")]) == 2 and [*Path().glob("*.png")] == [Path("a.png")]
    with zipfile.ZipFile("in.zip", "a") as archive:
        archive.write("a.png")
    refuses("2 images would be written", "in.zip", "other")


def test_the_experiment(capsys):
    words = "+experiment=denoise", "encoder.depth=2", "training.batch_size=4", "device=cpu"
    main(["train", *words, "training.steps=40", "hydra.run.dir=run"])
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["psnr_denoised"] > metrics["psnr_noisy"] + 4 and metrics["held_out"]
    said = capsys.readouterr().out
    assert said.startswith("Data: 2 images") and "lista.load_denoiser(" in said
    events = EventAccumulator("run").Reload()
    assert {"denoiser/filters", "denoiser/before_and_after_1"} <= {*events.Tags()["images"]}
    curve = [point.value for point in events.Scalars("psnr/validation")]
    assert 20 < curve[0] < curve[-1] < 35


def test_training_in_colour_on_a_folder_for_a_range():
    save("in/a.png", "RGBA")
    save("in/b.tif", "CMYK")
    words = "train", "+experiment=denoise", "data.path=in", "encoder.depth=1", "training.steps=1"
    main([*words, "denoiser.colour=true", "denoiser.sigma=[5/255,0.2]", "hydra.run.dir=run"])
    assert "colour, 96 filters, depth 1, sigma 5/255 to 51/255" in repr(
        lista.load_denoiser("run/denoiser.safetensors")
    )
    with pytest.raises(SystemExit, match="alpha= does not apply"):
        main([*words, "alpha=0.1"])
    with pytest.raises(SystemExit, match="need .experiment=denoise"):
        main(["train", "denoiser.colour=true"])
