import numpy as np
import torch
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA

from lista.estimators.src.features import fit_features
from tests.helpers import faces, unit

IMAGES, LABELS = faces()
ROWS = IMAGES.reshape(72, -1)


def fitted(kind, size):
    return fit_features(kind, size, torch.tensor(ROWS), torch.tensor(LABELS), (16, 12), 0).numpy()


def test_eigenfaces_span_the_principal_components():
    assert (
        subspace_angles(fitted("eigenfaces", 7), PCA(7).fit(unit(ROWS)).components_.T).max() < 1e-2
    )


def test_downsampling_averages_blocks():
    expected = IMAGES.reshape(72, 4, 4, 3, 4).mean((2, 4)).reshape(72, 12)
    np.testing.assert_allclose(ROWS @ fitted("downsample", 12), expected, rtol=1e-5)


def test_supervised_features_gather_each_class():
    def spread_within(kind):
        features = (unit(ROWS) @ fitted(kind, 5)).reshape(6, 12, 5)
        return features.var(1).sum(1).mean() / features.reshape(72, 5).var(0).sum()

    assert (
        max(map(spread_within, ("fisherfaces", "laplacianfaces")))
        < spread_within("eigenfaces") / 10
    )
