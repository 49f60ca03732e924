import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LassoLars
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import parametrize_with_checks

import lista
from lista.estimators.src.blocks import guess_image_shape
from lista.estimators.src.corruption import corrupt_pixels, occlude
from lista.estimators.src.features import FEATURES
from tests.helpers import faces, unit

IMAGES, NUMBERS = faces()
LABELS = np.array(["a", "b", "c", "Zoë", "$e$", "f"])[NUMBERS]
TRAIN, TEST = (IMAGES[::2], LABELS[::2]), (IMAGES[1::2], LABELS[1::2])


@parametrize_with_checks([lista.SRC(), lista.SRC("learned", steps=2, depth=2)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_residuals_and_sci_are_the_papers():
    atoms, query = unit(IMAGES[::2].reshape(36, -1)), unit(IMAGES[1].reshape(1, -1))
    code = LassoLars(0.01 / 192, fit_intercept=False).fit(atoms.T, query[0]).coef_
    shares = code * (NUMBERS[::2] == np.arange(6)[:, None])
    classifier = lista.SRC(alpha=0.01).fit(IMAGES[::2], NUMBERS[::2])
    residuals = np.linalg.norm(query - shares @ atoms, axis=1)
    np.testing.assert_allclose(-classifier.decision_function(query)[0], residuals, atol=1e-3)
    sci = (6 * abs(shares).sum(1).max() / abs(code).sum() - 1) / 5
    assert classifier.recognize(query).sci[0] == pytest.approx(sci, abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"epsilon": 0.05},
        {"epsilon": 0, "features": "random", "n_components": 20},
        *({"features": kind} for kind in FEATURES),
        {"coder": "learned", "steps": 10},
        {"coder": "learned", "arch": "lfista", "steps": 40},
        {"coder": "learned", "max_atoms": 18, "steps": 10, "false_reject_rate": 0.1},
        {"robust": True},
        {"robust": True, "reweight": False},
        {"robust": True, "coder": "learned", "steps": 2},
        {"blocks": (2, 2)},
    ],
    ids=str,
)
def test_each_form_classifies_explains_and_survives_saving(options, tmp_path):
    classifier = lista.SRC(**options).fit(*TRAIN)
    assert classifier.score(*TEST) >= 0.97
    classifier.save(tmp_path / "src.safetensors")
    loaded = lista.load_classifier(tmp_path / "src.safetensors")
    np.testing.assert_equal(loaded.recognize(TEST[0]), classifier.recognize(TEST[0]))
    assert not loaded.recognize(0 * TEST[0][:1]).accepted.any()
    assert loaded.explain(TEST[0][24]).subfigs[0].get_suptitle().startswith("$e$: SCI")


def test_digits_by_both_coders():
    x, y = load_digits(return_X_y=True)
    learned = lista.SRC("learned", steps=40).fit(x[::2], y[::2])
    exact = learned.with_exact_coder().score(x[1::2], y[1::2])
    assert exact >= 0.97 and learned.score(x[1::2], y[1::2]) >= exact - 0.01


def test_pipelines_grid_search_and_a_class_of_one():
    rows, labels = IMAGES.reshape(72, -1), LABELS
    search = GridSearchCV(
        make_pipeline(Normalizer(), lista.SRC()), {"src__alpha": [0.01, 0.1]}, cv=2
    )
    assert search.fit(rows, labels).best_score_ == 1
    lonely = lista.SRC("learned", steps=5).fit(rows[:61], labels[:61])
    assert lonely.predict(rows[60:61] + 0.01)[0] == "f"


@pytest.mark.parametrize("coder", ["exact", "learned"])
def test_strangers_are_rejected_at_about_the_wanted_rate(coder):
    images, labels = faces(12, 60)
    images += 0.15 * np.random.default_rng(1).random(images.shape)  # or most have an SCI of 1
    known, even = labels < 6, np.arange(720) % 2 == 0
    classifier = lista.SRC(coder, steps=10, false_reject_rate=0.2)
    found = classifier.fit(images[known & even], labels[known & even]).recognize(images[~even])
    assert roc_auc_score(known[~even], found.sci) > 0.99 and not found.accepted[~known[~even]].any()
    assert 0.05 < 1 - found.accepted[known[~even]].mean() < 0.4


@pytest.mark.parametrize("coder", ["exact", "learned"])
def test_robust_src_finds_and_removes_damage(coder):
    images, labels = faces(6, 12, (32, 28))
    generator, clean = np.random.default_rng(0), images[1::4]
    classifier = lista.SRC(coder, robust=True, steps=4).fit(images[::2], labels[::2])
    for damaged in (
        corrupt_pixels(clean, 0.5, generator),
        occlude(clean, 0.3, [np.eye(9)], generator),
    ):
        assert classifier.score(damaged, labels[1::4]) == 1
        cleaned, errors = classifier.restore(damaged)
        np.testing.assert_allclose(cleaned + errors, damaged, atol=1e-6)
        assert np.linalg.norm(cleaned - clean) < 0.15 * np.linalg.norm(damaged - clean)


def test_the_shape_of_flattened_images_is_found_only_when_clear():
    photo = np.add.outer(np.sin(np.arange(40) / 9), np.sin(np.arange(30) / 2)).reshape(1, -1)
    assert guess_image_shape(photo) == [40, 30]
    assert guess_image_shape(np.random.default_rng(0).random((9, 1200))) is None


def test_enrolling_and_removing(tmp_path):
    options = {"coder": "learned", "features": "eigenfaces", "alpha": 0.01, "steps": 5}
    five = lista.SRC(**options).fit(TRAIN[0][:30], TRAIN[1][:30])
    five.save(tmp_path / "before.safetensors")
    assert five.enroll(TRAIN[0][30:], "f").score(*TEST) == 1
    five.remove("f").save(tmp_path / "after.safetensors")
    before, after = (
        lista.load_classifier(tmp_path / f"{n}.safetensors") for n in ("before", "after")
    )
    assert TRAIN[0][30].tobytes() not in (tmp_path / "after.safetensors").read_bytes()
    assert TRAIN[0][0].tobytes() in (tmp_path / "after.safetensors").read_bytes()
    np.testing.assert_allclose(
        after.decision_function(TEST[0]), before.decision_function(TEST[0]), atol=1e-5
    )


def test_bad_input_never_gets_a_label():
    classifier = lista.SRC(alpha=0.01).fit(*TRAIN)
    for queries, message in (
        (np.zeros((1, 192)), "all zero"),
        (np.full((1, 192), np.nan), "NaN"),
        (IMAGES.swapaxes(1, 2), r"\[12, 16\]"),
        (np.ones((1, 100)), "expecting 192"),
    ):
        with pytest.raises(ValueError, match=message):
            classifier.predict(queries)
    with pytest.raises(lista.InputError, match="two classes or more"):
        classifier.fit(IMAGES[:5], LABELS[:5])
    assert classifier.score(*TEST) == 1
