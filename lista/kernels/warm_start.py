"""The teacher's rules of thumb, shared by CPU and GPU. They set its speed, never its answer.

A row's `difficulty` is its largest useful alpha over its alpha. An easy row has few atoms, which
coordinate descent finds quickly. A hard one has many, ill-conditioned, and ADMM finds them sooner.
docs/teacher.md says where the constants came from.
"""

from typing import Any

TINY = 8
DESCENT_STEPS = 256
MIN_DIFFICULTY = 4.0
LARGE_FACTOR = 4  # on that, where a dictionary is too large for a Gram matrix
FREE_DIFFICULTY = 30.0  # about that of a row whose atoms are free
MAX_ITERATIONS = 100
MIN_BUDGET = 400  # under this max_iter, every row starts with coordinate descent
RELAXATION = 1.8
PATIENCE = 3  # rounds without a lower objective, after which only rounding is left


def suits(n_atoms: int, n_features: int) -> bool:
    """Whether ADMM repays its eigendecomposition and its dense products."""
    fits = TINY < min(n_atoms, n_features) <= 1536 and n_atoms <= 32 * n_features
    return fits and n_atoms * n_features > 1024


def iterations(difficulty: Any) -> Any:
    return 5.5 * difficulty**0.26


def rho(difficulty: Any) -> Any:
    """ADMM's rho, for unit atoms."""
    return 2.4 * difficulty**-0.58 / (1 + difficulty / 3e4) ** 0.42


def working_set_size(support: int, violators: int) -> int:
    return support + max(support // 3 + 8, min(2 * violators, support + 32))
