import math

import numpy as np
import pytest
import torch

import lista
from lista.cli.recovery import gaussian_atoms, planted
from lista.cli.settings import RecoverySettings
from tests.cli.test_commands import fails, train
from tests.helpers import gaussian

pytestmark = pytest.mark.usefixtures("here")
SMALL = "+experiment=recovery", "recovery.n_signals=600", "recovery.active=0.04"


@pytest.mark.slow
def test_the_report_gives_the_saved_encoders_error_and_noise_raises_it(capsys):
    clean = train(*SMALL, "recovery.n_features=50")
    said, encoder = capsys.readouterr().out, lista.load_encoder("run/encoder.safetensors")
    assert said.startswith("Data: 2,648 rows of 50 values, no labels")
    assert f"{clean['nmse_db_learned']:.1f}" in said and encoder.arch == "adaptive"
    assert clean["nmse_db_learned"] < min(-35, clean["nmse_db_teacher"])

    np.save("atoms.npy", gaussian(1, 90, 50)[1])
    noisy = train(*SMALL, "recovery.noise=0.1", "dictionary.path=atoms.npy", folder="noisy")
    encoder = lista.load_encoder("noisy/encoder.safetensors")
    (x, codes), _ = planted(encoder.dictionary, RecoverySettings(0.1, 0.04, n_signals=1), 0)
    missed = (encoder(x).detach() - codes).norm() / codes.norm()
    assert noisy["nmse_db_learned"] == pytest.approx(20 * math.log10(missed), abs=0.1)
    assert -30 < noisy["nmse_db_learned"] < -15 and noisy["n_atoms"] == 90


def test_noise_is_a_share_of_the_signal_and_changes_no_code():
    atoms = 3 * gaussian_atoms(40, 20, 0)
    (clean, codes), (noisy, same) = (
        planted(atoms, RecoverySettings(noise, n_signals=5000), 0)[1] for noise in (0, 0.01)
    )
    assert codes.equal(same) and float((codes != 0).float().mean()) == pytest.approx(0.1, rel=0.05)
    torch.testing.assert_close(clean, codes @ atoms.float())
    assert float((noisy - clean).norm() / clean.norm()) == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("recovery.noise=0.1", "need .experiment=recovery"),
        ("+experiment=recovery recovery.noise=-1", "recovery.noise must be"),
        ("+experiment=recovery recovery.active=10", "a probability"),
        ("+experiment=recovery data.norm=unit", "data.norm= does not apply to recovery"),
    ],
)
def test_mistakes_get_one_line(words, message):
    fails(message, "train", *words.split())


@pytest.mark.cuda
def test_a_card_recovers_as_the_cpu_does():
    words = *SMALL, "recovery.n_features=20", "recovery.noise=0.1", "encoder=alista"
    cpu, card = (
        train(*words, "encoder.depth=2", f"device={device}", folder=device)["nmse_db_learned"]
        for device in ("cpu", "cuda")
    )
    assert card == pytest.approx(cpu, abs=0.5)
