"""The table of methods, and what each needs of a problem."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lista._core import checks
from lista._core.errors import InputError
from lista.problem.convolution import Shifts
from lista.problem.dictionary import Dictionary
from lista.problem.operator import Operator
from lista.problem.problem import Problem
from lista.solvers.admm import admm
from lista.solvers.batch import Batch, Solver, Stopping
from lista.solvers.fista import fista
from lista.solvers.fixed_sum import Shortcut, solve_with_sum
from lista.solvers.fourier_admm import fourier_admm
from lista.solvers.ista import ista
from lista.solvers.iteration import iterate
from lista.solvers.start import with_thin_start
from lista.solvers.teacher import teach, teach_compiled
from lista.solvers.teacher_convolution import teach_convolution

DEFAULT_TOL = 1e-4


class Method(NamedTuple):
    solve: Solver
    # Enough for any row that can converge; a teacher stops by itself when it stalls.
    max_iter: Callable[[Problem], int] = lambda problem: 100_000
    start: Callable[[Problem, Batch], Batch] = lambda problem, batch: batch  # tidies an `init`
    with_sum: Shortcut | None = None
    # Whether a solve costs less than a search for NaN, and leaves a row that holds one uncertified.
    outruns_checks: Callable[[Problem], bool] = lambda problem: False


TEACHER = Method(
    teach,
    max_iter=lambda problem: 10_000 + 500 * problem.atoms.rank,
    start=with_thin_start,
    with_sum=teach_compiled,
    outruns_checks=lambda problem: (
        problem.device.type == "cpu" and problem.atoms.are_few(problem.penalty.positive)
    ),
)
# Each method, for each type of operator that it takes.
METHODS: dict[str, dict[type[Operator], Method]] = {
    "cd": {Dictionary: TEACHER, Shifts: Method(teach_convolution)},
    "ista": {Operator: Method(partial(iterate, ista))},
    "fista": {Operator: Method(partial(iterate, fista))},
    "admm": {
        Dictionary: Method(partial(iterate, admm)),
        Shifts: Method(partial(iterate, fourier_admm)),
    },
}


def method_for(problem: Problem, name: str) -> Method:
    forms, penalty = METHODS[checks.choice(name, "method", METHODS)], problem.penalty
    if (penalty.frees or penalty.sum_to) and not isinstance(problem.operator, Dictionary):
        raise InputError("sum_to, and an alpha or a weight of 0, need a Dictionary")
    for needs, method in forms.items():
        if isinstance(problem.operator, needs):
            if penalty.sum_to is None:
                return method
            return method._replace(solve=partial(solve_with_sum, method.solve, method.with_sum))
    raise InputError(f'method="{name}" needs a Dictionary; "fista" takes any operator')


def default_stopping(problem: Problem, tol: float = DEFAULT_TOL) -> Stopping:
    """The teacher's."""
    return Stopping(tol, TEACHER.max_iter(problem))
