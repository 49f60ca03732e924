"""A learned classifier is held to the exact one."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import lista
from lista.encoders import ARCHITECTURES
from lista.estimators.src import learned, robust_training
from lista.estimators.src.gallery import Gallery
from lista.training import train
from lista.training.splits import originals
from scripts.benchmarks.workloads import spectra
from tests.helpers import faces, unit

X, Y = load_digits(return_X_y=True)


@pytest.fixture(scope="module")
def digits():
    return lista.SRC("learned", arch="lista", alpha=0.05, steps=20).fit(X[::3], Y[::3])


def test_the_network_answers_most_and_the_teacher_the_close_calls(digits):
    queries = X[1::3]
    exact, alone = digits.with_exact_coder(), digits.with_network_alone()
    referred, scores = digits.answered_by_teacher(queries), digits.decision_function(queries)
    assert 0 < referred.mean() < 0.3 and abs(referred.mean() - digits.teacher_share_) < 0.1
    np.testing.assert_array_equal(scores[referred], exact.decision_function(queries)[referred])
    np.testing.assert_array_equal(scores[~referred], alone.decision_function(queries)[~referred])
    ours, theirs = ((m.predict(queries) != exact.predict(queries)).sum() for m in (digits, alone))
    assert ours <= 2 < theirs


def test_an_answer_does_not_depend_on_its_batch_or_on_saving(digits, tmp_path):
    digits.save(tmp_path / "src.safetensors")
    loaded, queries = lista.load_classifier(tmp_path / "src.safetensors", "cpu"), X[1:300:3]
    one_by_one = np.concatenate([loaded.decision_function(row) for row in queries[:, None]])
    np.testing.assert_allclose(one_by_one, digits.decision_function(queries), atol=1e-4)
    assert loaded.teacher_share_ == digits.teacher_share_


@pytest.mark.parametrize("factor", [1e3, torch.nan])
def test_codes_that_diverge_go_to_the_teacher(digits, factor, monkeypatch):
    network = (recognizer := digits.recognizers_[0])._network
    monkeypatch.setattr(recognizer, "_network", lambda depth: lambda x: factor * network(depth)(x))
    assert digits.answered_by_teacher(X[1::3]).all()


@pytest.mark.parametrize("options", [{}, {"arch": "lista"}, {"max_atoms": 60}], ids=str)
def test_spectra_on_a_shared_baseline(options):
    x, y = spectra(100, 0)
    classifier = lista.SRC("learned", steps=10, **options).fit(x[::2], y[::2])
    exact = classifier.with_exact_coder().predict(x[1::2])
    assert (exact == y[1::2]).mean() > 0.85 and (classifier.predict(x[1::2]) != exact).sum() <= 1


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_keeps_the_exact_accuracy(arch):
    images, labels = faces(12, 24, (8, 6))
    images += 0.1 * np.random.default_rng(1).random(images.shape)
    classifier = lista.SRC("learned", arch=arch, alpha=0.004, depth=3, steps=3)
    classifier.fit(images[::2], labels[::2])
    exact = classifier.with_exact_coder().predict(images[1::2])
    assert (classifier.predict(images[1::2]) != exact).sum() <= 1


@pytest.mark.parametrize("each", [1, 2])
def test_too_few_samples_cannot_vouch_for_a_network(each):
    classifier = lista.SRC("learned", arch="lfista", steps=3).fit(X[: 10 * each], Y[: 10 * each])
    assert classifier.teacher_share_ == 1 and classifier.answered_by_teacher(X[50:60]).all()


@pytest.mark.parametrize("options", [{}, {"arch": "lista"}, {"robust": True}], ids=str)
def test_calibration_trains_no_second_network(options, monkeypatch):
    trained = []
    for module in learned, robust_training, train:
        monkeypatch.setattr(module, "fit", lambda model, *rest: trained.append(model))
    classifier = lista.SRC("learned", false_reject_rate=0.1, **options).fit(*faces())
    assert len(trained) == 1 and classifier.threshold_ > 0


def test_a_copy_in_the_gallery_does_not_make_a_sample_look_easy():
    rows, classes = np.tile(unit(X[:60]), (3, 1)), np.tile(Y[:60], 3)
    order = classes.argsort(stable=True)
    gallery = Gallery(torch.tensor(rows[order]), torch.tensor(classes[order]), 10)
    for mask in gallery.folds(5, 0, originals(rows[order])):
        assert mask.sum() == 36 and len(set(order[mask] % 60)) == 12
    once, thrice = (
        lista.SRC(alpha=0.05, false_reject_rate=0.2).fit(rows[:n], classes[:n]) for n in (60, 180)
    )
    assert thrice.threshold_ == pytest.approx(once.threshold_, abs=0.1)


def test_blocks_calibrate_together_though_one_is_blank():
    images, labels = faces()
    images[:, :8, :6] = 0
    classifier = lista.SRC("learned", blocks=(2, 2), false_reject_rate=0.1, steps=2)
    assert classifier.fit(images[::2], labels[::2]).score(images[1::2], labels[1::2]) == 1
    assert classifier.threshold_ > 0


@pytest.fixture(scope="module")
def exiting():
    options = {"features": "eigenfaces", "n_components": 40, "alpha": 0.02, "steps": 0}
    return lista.SRC("learned", **options).fit(X[::2], Y[::2])


def test_easy_queries_leave_early_with_the_teachers_class(exiting, monkeypatch):
    recognizer, seen, queries = exiting.recognizers_[0], {}, X[1::2]
    code = recognizer.code

    def counting(signals, depth=None):
        seen[depth] = len(signals)
        return code(signals, depth)

    monkeypatch.setattr(recognizer, "code", counting)
    assert (exiting.predict(queries) != exiting.with_exact_coder().predict(queries)).sum() <= 4
    assert len(seen) > 1 and seen[None] < len(queries) / 2


def test_an_exit_does_not_depend_on_the_batch(exiting):
    queries = X[1:400:2].astype(np.float32)
    for size in 1, 7:
        parts = [exiting.decision_function(queries[i : i + size]) for i in range(0, 200, size)]
        np.testing.assert_allclose(
            np.concatenate(parts), exiting.decision_function(queries), atol=1e-5
        )


@pytest.mark.parametrize("options", [{}, {"robust": True}, {"blocks": (2, 1)}], ids=str)
def test_enrolling_and_removing_do_not_train(options, monkeypatch):
    images, labels = faces(10)
    classifier = lista.SRC("learned", steps=2, **options).fit(images[:108:2], labels[:108:2])
    for module in learned, robust_training, train:
        monkeypatch.setattr(module, "fit", lambda *_: pytest.fail("it trained"))
    classifier.enroll(images[108::2], 9).remove(0)
    assert classifier.with_network_alone().score(images[13::2], labels[13::2]) == 1


def test_a_gallery_too_large_for_a_network_goes_to_the_teacher(monkeypatch):
    monkeypatch.setattr("lista.estimators.src.plan.MAX_NETWORK_ATOMS", 100)
    classifier = lista.SRC("learned", alpha=0.1).fit(X[:200], Y[:200])
    assert classifier.teacher_share_ == 1 and not hasattr(classifier, "encoder_")
    assert len(classifier.recognizers_[0].gallery.atoms) == 200
