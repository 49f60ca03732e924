import csv
import json
import os

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lista
from lista.cli import main
from lista.cli.outputs import as_text
from tests.helpers import faces, gaussian, textbook_gap

pytestmark = pytest.mark.usefixtures("here")
QUICK = "training.steps=10", "dictionary.steps=5", "device=cpu"
PEOPLE = ["Ann", "=1+1", "Zoë", "Bo", "Cy", "Di"]


def train(*words, folder="run"):
    main(["train", *QUICK, f"hydra.run.dir={folder}", *words])
    with open(f"{folder}/metrics.json") as file:
        return json.load(file)


def fails(message, *words):
    with pytest.raises(SystemExit, match=message) as caught:
        main(list(words))
    assert "\n" not in str(caught.value)


def write_faces(folder):
    for number, (image, person) in enumerate(zip(*faces(), strict=True)):
        (folder / PEOPLE[person]).mkdir(exist_ok=True, parents=True)
        Image.fromarray((255 * image).astype(np.uint8)).save(
            folder / PEOPLE[person] / f"{number}.png"
        )


@pytest.mark.slow
def test_the_main_experiment(capsys):
    metrics = train("+experiment=lista", "training.steps=400")
    assert metrics["accuracy_exact"] >= 0.97
    assert metrics["accuracy_learned"] >= metrics["accuracy_exact"] - 0.02
    assert metrics["code_error_learned"] < metrics["code_error_fista"] / 2
    assert lista.load_encoder("run/encoder.safetensors").arch == "lista"
    said = capsys.readouterr().out
    assert "tensorboard --logdir run" in said and "Both files hold training samples" in said
    assert f"left {metrics['teacher_share']:.1%} to the teacher" in said and "far from" not in said
    assert metrics["teacher_share"] < 0.2 and metrics["relative_code_error_learned"] < 0.2
    assert (
        f"With 1,438 samples as atoms, exact SRC scores {metrics['accuracy_unreduced']:.2%}" in said
    )
    tags = EventAccumulator("run").Reload().Tags()
    curves = {
        f"{name}/{part}"
        for name in ("code_error", "objective")
        for part in ("training", "validation")
    }
    assert curves | {"error_by_layer/fista", "result/accuracy_learned"} <= set(tags["scalars"])
    pictures = (
        "encoder/atoms encoder/reconstructions src/confusion src/rejection src/explained_right"
    )
    assert set(pictures.split()) <= set(tags["images"])


def test_patches_are_labelled_once_for_a_sweep_and_anew_for_a_change(here):
    small = "+experiment=patches", "data.n_patches=500", "dictionary.n_atoms=12"
    main(["train", "--multirun", *QUICK, *small, "encoder=lfista,lcod", "hydra.sweep.dir=sweep"])
    first, second = (json.loads((here / f"sweep/{n}/metrics.json").read_text()) for n in (0, 1))
    assert first["teacher_rows_solved"] == second["teacher_rows_reused"] > 300
    assert (second["teacher_rows_solved"], second["arch"]) == (0, "lcod")
    assert train(*small, "alpha=0.6")["teacher_rows_reused"] == 0
    Image.fromarray(np.random.default_rng(0).integers(255, size=(20, 30), dtype=np.uint8)).save(
        "a.png"
    )
    main(["encode", "model=run", "input=a.png", "output=codes.npy"])
    assert np.load("codes.npy").shape == (6, 12)


def test_own_signals_and_dictionary_to_each_output():
    x, atoms = gaussian(60)
    np.savetxt("my signals, é.csv", x, delimiter=",")
    np.save("atoms.npy", atoms)
    train("data=files", "data.path=my signals, é.csv", "dictionary.path=atoms.npy", "alpha=0.1")
    encode = "encode", "model=run/encoder.safetensors", "input=my signals, é.csv", "device=cpu"
    expected = lista.load_encoder("run/encoder.safetensors")(x).detach()
    for name, read in {
        "z.npy": np.load,
        "z.npz": lambda path: scipy.sparse.load_npz(path).toarray(),
        "z.csv": lambda path: np.loadtxt(path, delimiter=",", skiprows=1),
    }.items():
        main([*encode, f"output={name}"])
        np.testing.assert_array_equal(read(name), expected)
    fails("z.npy exists", *encode, "output=z.npy")
    fails("is the input too", *encode, "output=my signals, é.csv", "overwrite=true")
    main([*encode, "output=z.npy", "overwrite=true", "tol=1e-8"])
    assert textbook_gap(x, atoms, np.load("z.npy"), 0.1).max() <= 1e-8


def test_from_a_folder_of_faces_to_names(here, capsys):
    write_faces(here / "faces")
    assert train("data=files", "data.path=faces")["accuracy_learned"] == 1
    capsys.readouterr()
    main(["classify", "model=run", "input=faces/Zoë/25.png", "explain=why.png", "threshold=0.3"])
    assert capsys.readouterr().out.split()[-4:][1::2] == ["Zoë", "accept"]
    assert Image.open("why.png").width > 500
    Image.new("L", (12, 16)).save("faces/blank.png")
    main(["classify", "model=run", "input=faces", "output=names.csv"])
    with open("names.csv", encoding="utf-8-sig") as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    assert rows["'=1+1/13.png"]["label"] == "'=1+1" and len(rows) == 73
    assert (rows["blank.png"]["label"], rows["blank.png"]["decision"]) == ("", "reject")


def test_a_run_gives_both_error_rates_and_its_model_rejects_noise(here, capsys):
    write_faces(here / "people")
    metrics, said = train("data=files", "data.path=people"), capsys.readouterr().out
    assert f"Enrolled queries rejected:  {metrics['rejected_share']:.1%}" in said
    assert "Strangers accepted:         0.0%" in said
    np.save("noise.npy", np.random.default_rng(9).random((20, 16, 12)))
    for words, verdict in ([], "reject"), (["threshold=0"], "accept"):
        main(["classify", "model=run", "input=noise.npy", *words])
        assert capsys.readouterr().out.count(verdict) == 20


def test_a_matlab_gallery_names_a_photograph(capsys):
    images, labels = faces(shape=(12, 12))
    scipy.io.savemat("faces.mat", {"fea": images.swapaxes(1, 2).reshape(72, -1), "gnd": labels + 1})
    Image.fromarray((255 * images[30]).astype(np.uint8)).resize((48, 48), 0).save("photo.png")
    train("data=files", "data.path=faces.mat")
    main(["classify", "model=run", "input=photo.png"])
    assert capsys.readouterr().out.split()[-3] == "3"
    assert lista.load_classifier("run/classifier.safetensors").score(images, labels + 1) == 1


def test_a_classifier_fitted_in_python_reads_photographs(here, capsys):
    write_faces(here / "faces")
    lista.SRC().fit(*lista.load_images("faces")[:2]).save("src.safetensors")
    main(["classify", "model=src.safetensors", "input=faces/Bo/40.png"])
    assert capsys.readouterr().out.split()[-3] == "Bo"


@pytest.mark.parametrize("experiment", ["yaleb", "yaleb_robust"])
def test_the_yale_experiments_on_a_folder_laid_out_alike(experiment, here):
    for number, (image, person) in enumerate(zip(*faces(4, 8, (32, 28)), strict=True)):
        (folder := here / "Cropped" / f"yaleB0{person}").mkdir(exist_ok=True, parents=True)
        name = f"yaleB0{person}_P00A+0{number % 8 * 5:02}E+00.pgm"
        Image.fromarray((255 * image).astype(np.uint8)).save(folder / name)
        Image.new("L", (64, 48)).save(folder / f"yaleB0{person}_P00_Ambient.pgm")
    metrics = train(
        f"+experiment={experiment}",
        "data.path=Cropped",
        "data.image_size=[32,28]",
        "training.steps=2",
    )
    assert metrics["held_out_rows"] == (16 if experiment == "yaleb" else 8)
    assert metrics["accuracy_exact"] == metrics["accuracy_learned"] == 1


def test_a_run_draws_images_that_contrast_normalisation_has_shrunk(here):
    images, labels = faces(3, 4, (60, 50))
    np.savez("faces.npz", x=images, y=labels)
    assert train("data=files", "data.path=faces.npz", "classifier.contrast=true")["contrast"]
    assert "encoder/atoms" in EventAccumulator("run").Reload().Tags()["images"]


def test_mnist_comes_through_torchvision(here):
    (raw := here / "data" / "MNIST" / "raw").mkdir(parents=True)
    images, labels = faces(3, 8, (28, 28))
    for part, start in ("train", 0), ("t10k", 1):
        for kind, values in (
            ("images-idx3", 255 * images[start::2]),
            ("labels-idx1", labels[start::2]),
        ):
            header = np.array([0x800 + values.ndim, *values.shape], ">u4")
            (raw / f"{part}-{kind}-ubyte").write_bytes(
                header.tobytes() + values.astype("u1").tobytes()
            )
    metrics = train("data=mnist")
    assert (metrics["held_out_rows"], metrics["accuracy_learned"]) == (12, 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("+experiment=lsita", "Did you mean lista.* lfista, lista, patches"),
        ("encoder.dept=3", "Did you mean encoder.depth"),
        ("+sed=1", "no option sed"),
        ("encoder.depth=deep", "could not be converted to Integer"),
        ("alpha=-1", "alpha must be finite and positive"),
        (
            "+experiment=patches alpha=99 data.n_patches=99",
            "largest useful alpha for these signals is 10",
        ),
        ("data=files", "data.path is needed"),
        ("data=files data.path=nowhere", "no file or folder at .*nowhere"),
        ("device=cuda:99", "CUDA devices"),
        ("resume=nowhere", "no run to resume"),
    ],
)
def test_mistakes_get_one_line_and_leave_nothing(words, message):
    fails(message, "train", *words.split())
    assert not [name for _, _, names in os.walk(".") for name in names]


def test_an_earlier_run_is_never_overwritten(here):
    small = "+experiment=patches", "data.n_patches=99", "dictionary.n_atoms=4"
    train(*small)
    before = {file: file.read_bytes() for file in (here / "run").iterdir()}
    fails("already holds a run", "train", *small, "hydra.run.dir=run")
    fails("differ from those in", "train", "resume=run", "seed=1")
    main(["train", "resume=run"])
    assert {file: file.read_bytes() for file in (here / "run").iterdir()} == before


def test_help(capsys):
    main(["--help"])
    assert "classify" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    assert "yaleb_robust" in capsys.readouterr().out
    fails("the commands are train", "trian")


def test_names_stay_text_in_a_spreadsheet():
    names = ["=A1", " +x", "-y", "@z", "a;=1", "\t=1", "-3", "a-b", 4]
    assert list(map(as_text, names)) == [
        "'=A1",
        "' +x",
        "'-y",
        "'@z",
        "a;'=1",
        "'\t'=1",
        "-3",
        "a-b",
        4,
    ]
