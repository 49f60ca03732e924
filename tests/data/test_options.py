"""The readers' options on the command line, and in a run's saved settings."""

import pytest
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

from lista.cli import main, overrides, train
from lista.cli.settings import Train


@pytest.mark.parametrize(
    ("word", "value"),
    [
        ("data.labels=labels [1].npy", "labels [1].npy"),
        ("data.labels=[a],b.mat", "[a],b.mat"),
        ("data.labels=Class (final)", "Class (final)"),
        ("data.labels=-1", -1),
        ("data.drop=[größe,2,mass (g)]", ["größe", 2, "mass (g)"]),
        ("data.path='90s data.csv", "'90s data.csv"),
    ],
)
def test_any_name_reaches_the_reader(word, value):
    (prepared,) = overrides.prepare([word], Train, True)
    assert OverridesParser.create().parse_override(prepared).value() == value


def test_an_older_run_resumes_and_takes_an_answer(here, monkeypatch):
    runs = []
    monkeypatch.setattr(train, "run", lambda settings, folder: runs.append(settings))
    main(["train", "data=files", "data.path=table.csv", "hydra.run.dir=run"])
    saved = yaml.safe_load((config := here / "run" / "config.yaml").read_text())
    for name in "drop", "keep", "incomplete", "skip", "delimiter", "pixel_scale":
        del saved["data"][name]
    config.write_text(yaml.safe_dump(saved))
    main(["train", "resume=run"])
    main(["train", "resume=run", "data.keep=0"])
    assert runs[1].data == runs[0].data
    assert (runs[2].data.keep, runs[2].data.path) == (0, runs[0].data.path)
