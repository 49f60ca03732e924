"""`lista classify`: a label, an SCI and a verdict for each photograph or row."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lista._core import checks
from lista._core.atomic import atomic_path
from lista._core.chunks import chunks
from lista._core.errors import InputError
from lista.cli import outputs
from lista.cli.inputs import model_file, read_input
from lista.cli.run_folder import CLASSIFIER
from lista.cli.settings import Classify
from lista.data.dataset import Dataset, printable
from lista.estimators.src.calibration import Calibration
from lista.estimators.src.classifier import load_classifier
from lista.estimators.src.plan import CODERS

HEADER = ("name", "label", "sci", "decision")
MAX_PICTURES = 200


def run(settings: Classify) -> None:
    output = None
    if settings.output is not None:
        output = outputs.new_file(settings.output, "output", (".csv",), settings.overwrite)
    classifier = load_classifier(model_file(settings, CLASSIFIER), settings.device)
    if checks.choice(settings.coder or classifier.coder, "coder", CODERS) == "exact":
        classifier = classifier.with_exact_coder()
    elif classifier.coder == "exact":
        raise InputError("coder=learned needs a model with a network, and this one has none")
    if settings.threshold is not None:
        least = checks.number(settings.threshold, "threshold", zero=True)
        classifier.calibration_ = Calibration("sci", least)
    classifier.__dict__.pop("feature_names_in_", None)  # the reader matches columns by name
    dataset = read_input(
        settings, classifier.layout_, classifier.n_features_in_, output, scale_free=True
    )
    signals, pictures = dataset.signals, _picture_paths(settings, dataset)

    def results() -> Iterator[tuple[Any, ...]]:
        for rows in chunks(len(signals), signals.shape[1], title="classify" if output else None):
            names = dataset.names[rows] if dataset.names else range(rows.start, rows.stop)
            found = (part.tolist() for part in classifier.recognize(signals[rows]))
            for name, label, sci, accepted in zip(names, *found, strict=True):
                yield name, label if sci else "", f"{sci:.3f}", "accept" if accepted else "reject"

    if output is not None:
        lines = (list(map(outputs.as_text, line)) for line in results())
        outputs.write_csv(output, HEADER, lines, [*(dataset.names or ()), *classifier.classes_])
        print(f"Wrote {len(signals):,} labels to {output}")
    else:
        columns = dataset.names or [str(len(signals))], classifier.classes_
        widths = [max(5, *(len(printable(cell)) for cell in column)) for column in columns] + [
            5,
            0,
        ]
        for line in itertools.chain([HEADER], results()):
            print("  ".join(map(str.ljust, map(printable, line), widths)))
    for row, path in enumerate(pictures):
        if (query := signals[row : row + 1]).any():
            with atomic_path(path) as temporary:
                label = None if dataset.labels is None else dataset.labels[row]
                classifier.explain(query, label).savefig(temporary, format="png")


def _picture_paths(settings: Classify, dataset: Dataset) -> list[Path]:
    if settings.explain is None:
        return []
    place, n_rows = Path(settings.explain).expanduser(), len(dataset.signals)
    if n_rows > (limit := 1 if place.suffix.lower() == ".png" else MAX_PICTURES):
        raise InputError(
            f"explain={place} takes at most {limit} of the input's {n_rows:,} queries: "
            f"a .png file takes one, and a folder {MAX_PICTURES}"
        )
    stems = [
        re.sub(r"\W+", "_", Path(name).stem)[:50] for name in dataset.names or ["row"] * n_rows
    ]
    paths = (
        [place] if limit == 1 else [place / f"{row}_{stem}.png" for row, stem in enumerate(stems)]
    )
    return [outputs.new_file(path, "explain", (".png",), settings.overwrite) for path in paths]
