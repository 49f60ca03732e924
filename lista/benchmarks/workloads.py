import numpy as np


def planted(seed):
    g = np.random.default_rng(seed)
    a = g.standard_normal((50, 20))
    a /= np.linalg.norm(a, axis=1, keepdims=True)
    m = g.permuted(np.tile(np.arange(50) < 3, (3000, 1)), axis=1)
    return (g.standard_normal((3000, 50)) * m) @ a, a
