import numpy as np
import pytest

import lista
from tests.helpers import gaussian

X, ATOMS = gaussian()
WITH_NAN = np.where(np.arange(40)[:, None] == 3, np.nan, X)
CALLS = {
    "solve": lista.solve,
    "train_encoder": lista.train_encoder,
    "learn_dictionary": lambda x, dictionary, **options: lista.learn_dictionary(x, 5, **options),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": WITH_NAN}, "NaN or infinity at row 3"),
        ({"x": X + 1j}, "complex"),
        ({"x": X[:0]}, "empty"),
        ({"x": [["a"] * 20]}, "must hold numbers"),
        ({"alpha": -1}, "alpha must be finite and positive"),
        ({"device": "cuda:99"}, "CUDA devices"),
    ],
)
def test_bad_input_is_named(call, change, message):
    with pytest.raises(lista.InputError, match=message):
        CALLS[call](**{"x": X, "dictionary": ATOMS, "alpha": 0.1} | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dictionary": ATOMS.T}, r"\(n_atoms, n_features\)"),
        ({"dictionary": WITH_NAN}, "dictionary holds NaN"),
        ({"epsilon": 0.1}, "either alpha"),
        ({"method": "lars"}, "cd, ista, fista, admm"),
        ({"weights": -np.ones(50)}, "weights must all be"),
        ({"mask": np.ones((3, 3), bool)}, "mask has the shape"),
        ({"init": X}, "init must have the shape"),
        ({"max_iter": 0}, "max_iter"),
    ],
)
def test_bad_options_are_named(change, message):
    with pytest.raises(lista.InputError, match=message):
        lista.solve(**{"x": X, "dictionary": ATOMS, "alpha": 0.1} | change)


def test_too_large_an_alpha_is_named_with_the_largest_useful_one():
    message = f"largest useful alpha for these signals is {abs(X @ ATOMS.T).max():.6g}"
    with pytest.warns(lista.ZeroCodesWarning, match=message):
        lista.solve(X, ATOMS, 5.0)
    with pytest.raises(lista.InputError, match=message):
        lista.train_encoder(X, ATOMS, 5.0)
    with pytest.raises(lista.InputError, match="largest useful alpha for these signals is 1"):
        lista.learn_dictionary(X, 5, 5.0)
