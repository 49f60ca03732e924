"""What a classifier's file holds."""

from typing import Any

import numpy as np

from lista._core import checks, storage
from lista._core.conversion import to_tensor
from lista._core.storage import Tensors
from lista.estimators.src.blocks import guess_image_shape
from lista.estimators.src.calibration import Calibration
from lista.estimators.src.likeness import Likeness
from lista.estimators.src.recognizer import Recognizer

PLAIN = (
    *("alpha_", "whitening_", "contrast_", "image_shape_", "layout_", "n_features_in_"),
    *("keeps_threshold_", "assessed_samples_"),
)
CALIBRATIONS = "calibration_", "exact_calibration_"
ARRAYS = "samples_", "sample_classes_"


def describe(classifier: Any) -> tuple[dict[str, Any], Tensors]:
    parameters = {
        name: np.asarray(value).tolist() for name, value in classifier.get_params().items()
    }
    description = {name: getattr(classifier, name) for name in PLAIN}
    description |= {name: getattr(classifier, name)._asdict() for name in CALIBRATIONS}
    description |= {
        "parameters": parameters | {"device": "auto", "random_state": classifier.plan().seed},
        "classes": classifier.classes_.tolist(),
        "class_type": "U"
        if classifier.classes_.dtype.kind == "U"
        else classifier.classes_.dtype.str,
        "feature_names": list(getattr(classifier, "feature_names_in_", ())),
        "pixel_grid": classifier.likeness_.shape,
        "recognizers": [],
    }
    tensors = {name: to_tensor(getattr(classifier, name)) for name in ARRAYS}
    for number, recognizer in enumerate(classifier.recognizers_):
        part, weights = recognizer.describe()
        description["recognizers"].append(part)
        tensors |= storage.prefixed(str(number), weights)
    return description, tensors


def _upgraded(description: dict[str, Any], samples: np.ndarray) -> dict[str, Any]:
    """Formats 1 and 2 accept by one threshold on the SCI, for both coders."""
    rule = Calibration("sci", description["threshold_"])._asdict()
    added = {"contrast_": False, "keeps_threshold_": True, "assessed_samples_": len(samples)}
    grid = description["image_shape_"] or guess_image_shape(samples)
    return description | added | {"pixel_grid": grid} | dict.fromkeys(CALIBRATIONS, rule)


def _calibration(
    measure: str, threshold: float, likeness: float, sharpness: float | None
) -> Calibration:
    measure = checks.choice(measure, "measure", ("sci", "confidence"))
    return Calibration(measure, float(threshold), float(likeness), sharpness and float(sharpness))


def fitted_attributes(description: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    found: dict[str, Any] = {name: tensors[name].numpy() for name in ARRAYS}
    if "threshold_" in description:
        description = _upgraded(description, found["samples_"])
    found |= {name: description[name] for name in PLAIN}
    found |= {name: _calibration(**description[name]) for name in CALIBRATIONS}
    found["classes_"] = classes = np.array(description["classes"], description["class_type"])
    if description["feature_names"]:
        found["feature_names_in_"] = np.array(description["feature_names"], object)
    found["likeness_"] = Likeness(
        found["samples_"], found["sample_classes_"], description["pixel_grid"]
    )
    found["recognizers_"] = [
        Recognizer.restore(part, storage.section(str(number), tensors), len(classes))
        for number, part in enumerate(description["recognizers"])
    ]
    return found
