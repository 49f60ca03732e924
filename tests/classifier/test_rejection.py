"""SRC turns away what its gallery does not explain, by default."""

from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits, load_sample_images
from sklearn.metrics import log_loss

import lista
from lista.estimators.src.corruption import corrupt_pixels
from tests.helpers import faces

SHAPE, PHOTOGRAPHS = (24, 20), load_sample_images().images
X, Y = load_digits(return_X_y=True)


def people(count, each):
    images, labels = faces(count, each, SHAPE)
    return images + 0.03 * np.random.default_rng(1).random(images.shape), labels


def other_things():
    generator, shape = np.random.default_rng(2), (40, *SHAPE)
    scenes = [lista.to_patches(image.mean(2)[::4, ::4], SHAPE) for image in PHOTOGRAPHS]
    return {
        "noise": generator.random(shape),
        "clouds": gaussian_filter(generator.random(shape), (0, 2, 2)),
        "blank": np.linspace(0, 1, 40)[:, None, None] + np.zeros(shape),
        "landscapes": np.concatenate(scenes)[::200].reshape(-1, *SHAPE),
    }


@pytest.mark.parametrize("count", [2, 10])
@pytest.mark.parametrize("each", [1, 2, 12])
def test_other_things_are_rejected_and_the_enrolled_are_not(count, each):
    images, labels = people(count, each + 20)
    enrolled = np.arange(len(labels)) % (each + 20) < each
    classifier = lista.SRC().fit(images[enrolled], labels[enrolled])
    for name, things in other_things().items():
        assert classifier.recognize(things).accepted.mean() <= 0.02, name
    assert classifier.recognize(images[~enrolled]).accepted.mean() > 0.7


@pytest.mark.parametrize("coder", ["exact", "learned"])
@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_the_rate_that_is_asked_for_is_got(coder, rate):
    order = np.random.default_rng(0).permutation(len(X))
    train, test = order[:800], order[800:]
    classifier = lista.SRC(coder, alpha=0.05, steps=0, false_reject_rate=rate)
    classifier.fit(X[train], Y[train])
    for model in classifier, classifier.with_exact_coder():
        assert 0.6 * rate < 1 - model.recognize(X[test]).accepted.mean() < 1.4 * rate


def test_robust_src_accepts_damaged_faces_and_nothing_else():
    images, labels = people(8, 16)
    known, generator = labels < 6, np.random.default_rng(3)
    classifier = lista.SRC(robust=True).fit(images[known][::2], labels[known][::2])
    for share in 0, 0.6:
        damaged = corrupt_pixels(images[1::2], share, generator)
        accepted = classifier.recognize(damaged).accepted
        assert accepted[known[1::2]].mean() > 0.8 and not accepted[~known[1::2]].any()
    for name, things in other_things().items():
        assert classifier.recognize(things).accepted.mean() <= 0.02, name


def test_the_exact_twin_has_the_threshold_of_an_exact_fit():
    learned, exact = (
        lista.SRC(coder, alpha=0.05, steps=0).fit(X[::3], Y[::3]) for coder in ("learned", "exact")
    )
    assert learned.with_exact_coder().threshold_ == pytest.approx(exact.threshold_)
    assert learned.threshold_ != pytest.approx(exact.threshold_)


def test_rejection_can_be_turned_off_or_set():
    images, labels = people(4, 12)
    noise = other_things()["noise"]
    assert lista.SRC(false_reject_rate=None).fit(images, labels).recognize(noise).accepted.all()
    classifier = lista.SRC().fit(images[::2], labels[::2])
    classifier.threshold_ = middle = np.median(confidence := classifier.confidence(images[1::2]))
    np.testing.assert_array_equal(classifier.recognize(images[1::2]).accepted, confidence >= middle)
    assert classifier.enroll(images[1::2], labels[1::2]).threshold_ == middle


def test_an_old_file_keeps_its_rule_through_saving(tmp_path):
    folder = Path(__file__).parents[1] / "formats" / "version2"
    queries = np.load(folder / "expected.npz")["x"]
    classifier = lista.load_classifier(folder / "src_referring.safetensors", "cpu")
    classifier.threshold_ = np.median(sci := classifier.recognize(queries).sci)
    classifier.save(tmp_path / "src.safetensors")
    for model in classifier, lista.load_classifier(tmp_path / "src.safetensors", "cpu"):
        np.testing.assert_array_equal(model.recognize(queries).accepted, sci >= np.median(sci))


@pytest.mark.parametrize("rate", [0.05, None])
def test_probabilities_are_calibrated(rate):
    noisy = X + 5 * np.random.default_rng(0).standard_normal(X.shape)
    order = np.random.default_rng(1).permutation(len(X))
    train, test = order[:600], order[600:]
    classifier = lista.SRC(alpha=0.1, false_reject_rate=rate).fit(noisy[train], Y[train])
    beliefs, labels = classifier.predict_proba(noisy[test]), classifier.predict(noisy[test])
    np.testing.assert_array_equal(beliefs.argmax(1), labels)
    assert beliefs.max(1).mean() == pytest.approx((labels == Y[test]).mean(), abs=0.04)
    for power in 0.5, 2:
        other = beliefs**power / (beliefs**power).sum(1, keepdims=True)
        assert log_loss(Y[test], beliefs) < log_loss(Y[test], other)
