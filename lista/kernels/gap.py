"""The lasso's duality gap from a code's sums, for floats and tensors alike."""

from typing import Any

# A free atom has the threshold 0, which no computed correlation meets. It may miss that by this
# share of |signal| * |atom|, which is rounding.
FREE_SLACK = 1e-11
# With a free atom the objective may be 0, so it counts as at least this share of |signal|^2 / 2.
LEAST_OBJECTIVE = 1e-8
EXACT_FIT = 1e-7  # of |signal|: the residual at which a pursuit has nothing left to explain


def objective_and_gap(loss: Any, penalty: Any, alignment: Any, shrinkage: Any) -> tuple[Any, Any]:
    """The objective, and its excess over the dual value of the rescaled residual.

    With residual r and correlations g = r @ D.T - l2 * z: `loss` is |r|^2 + l2 * |z|^2,
    `penalty` is thresholds @ |z|, `alignment` is z @ g, and `shrinkage` is the largest factor,
    at most 1, that brings g within the thresholds. No term cancels against the signal's norm.
    """
    gap = (1 - shrinkage) * (1 - shrinkage) * loss / 2 + penalty - shrinkage * alignment
    return loss / 2 + penalty, gap


def borrowed_gap(
    objective: Any, unit: Any, exact_objective: Any, exact_gap: Any, exact_unit: Any
) -> Any:
    """A rounded code's gap over `unit`, by the dual point of the code that it was rounded from.

    Rounding spoils the residual as a dual point long before it spoils the code.
    """
    return abs((objective - exact_objective + exact_gap * exact_unit) / unit)


def is_settled(gap: Any, exact_gap: Any, tol: float) -> Any:
    """Whether a rounded code passes by its own residual, or more steps could no longer help it."""
    return (gap <= tol) | (exact_gap <= tol / 100)
