import numpy as np
import pytest
import torch
from scipy.optimize import linprog

import lista
from scripts.benchmarks import peers
from scripts.benchmarks.main import main
from scripts.benchmarks.sections import SECTIONS
from tests.helpers import ROOT, faces, gaussian, unit


@pytest.mark.parametrize("n_atoms", [30, 70])
def test_the_fista_baseline_solves_the_lasso(n_atoms):
    x, atoms = map(torch.tensor, gaussian(5, n_atoms))
    expected = lista.solve(x, atoms, 0.1, tol=1e-10).codes
    torch.testing.assert_close(peers.PlainFista(atoms, 0.1)(x, 2000), expected, atol=1e-5, rtol=0)


def test_the_robust_baseline_solves_the_papers_program():
    x, atoms = gaussian(1, 8, 20)
    codes = peers.plain_robust_admm(torch.tensor(x), torch.tensor(atoms), 3000, 20.0).numpy()
    both = np.vstack([atoms, np.eye(20)]).T
    best = linprog(np.ones(56), A_eq=np.hstack([both, -both]), b_eq=x[0]).fun
    assert abs(codes).sum() + abs(x - codes @ atoms).sum() == pytest.approx(best, rel=1e-3)


def test_the_crc_baseline_classifies():
    images, labels = faces()
    rows = unit(images.reshape(72, -1))
    assert (peers.crc(rows[1::2], rows[::2], labels[::2]) == labels[1::2]).all()


def test_a_page_keeps_its_text_and_gets_fresh_tables(here):
    (here / "page.md").write_text("Before\n<!-- hardware -->\nstale\n<!-- /hardware -->\nAfter\n")
    main(["only=[hardware]", "page=page.md", "device=cpu"])
    text = (here / "page.md").read_text("utf-8")
    assert text.startswith("Before") and text.endswith("After\n")
    assert "| Processor |" in text and "stale" not in text
    with pytest.raises(SystemExit, match="it needs yale=PATH"):
        main(["only=[robust]"])


def test_the_manual_names_every_section():
    text = (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    assert not [name for name in SECTIONS if f"`{name}`" not in text]
