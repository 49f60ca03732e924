"""The table of methods, and what each needs of a problem."""

from functools import partial
from typing import NamedTuple

from lista._core import checks
from lista._core.errors import InputError
from lista.problem.dictionary import Dictionary
from lista.problem.operator import Operator
from lista.problem.problem import Problem
from lista.solvers.admm import admm
from lista.solvers.batch import Solver, Stopping
from lista.solvers.fista import fista
from lista.solvers.fixed_sum import solve_with_sum
from lista.solvers.ista import ista
from lista.solvers.iteration import iterate
from lista.solvers.teacher import teach

DEFAULT_TOL = 1e-4


class Method(NamedTuple):
    solve: Solver
    needs: type[Operator]


METHODS = {
    "cd": Method(teach, Dictionary),
    "ista": Method(partial(iterate, ista), Operator),
    "fista": Method(partial(iterate, fista), Operator),
    "admm": Method(partial(iterate, admm), Dictionary),
}


def solver_for(problem: Problem, method: str) -> Solver:
    solve, needs = METHODS[checks.choice(method, "method", METHODS)]
    if not isinstance(problem.operator, needs):
        raise InputError(f'method="{method}" needs a {needs.__name__}; "fista" takes any operator')
    penalty = problem.penalty
    if (penalty.frees or penalty.sum_to) and not isinstance(problem.operator, Dictionary):
        raise InputError("sum_to, and an alpha or a weight of 0, need a Dictionary")
    return solve if penalty.sum_to is None else partial(solve_with_sum, solve)


def default_stopping(problem: Problem, method: str = "cd", tol: float = DEFAULT_TOL) -> Stopping:
    """Enough steps for any row that can converge; the teacher stops by itself when it stalls."""
    return Stopping(tol, 10_000 + 500 * problem.atoms.rank if method == "cd" else 100_000)
