"""The convolutional lasso on one tile, with the rest of the code held still.

A round takes the tile's support and the atoms that pull hardest, and sweeps them by coordinate
descent in a random order. Sweeps start from an extrapolated point, as FISTA's steps do, unless the
last one raised the objective. They find only the change of the code, so float32 limits no accuracy.
"""

from typing import Any, NamedTuple

import numpy as np

from lista.kernels.cpu import simd
from lista.kernels.cpu.arrays import Array, argmax, pull
from lista.kernels.cpu.jit import allocating, inlined, kernel, routine
from lista.kernels.cpu.simd import LANES32, fma, load, store
from lista.kernels.cpu.window import (
    RUN,
    Bank,
    Geometry,
    Plane,
    Tile,
    Window,
    blank,
    chains,
    correlate_run,
    correlation_room,
    cut,
    inner,
    lay,
    paste,
    plane,
)

NEAR = 0.95  # of its threshold: an atom that pulls so hard joins the working set
PROGRESS = 0.15  # a round ends once it has cut the worst violation to this share

MEMBER = np.dtype(
    [
        ("place", np.int32),
        ("k", np.int32),
        ("start", np.int64),
        ("code", np.float64),  # as the round began
        ("slope", np.float64),  # its correlation then, less the ridge's
        ("price", np.float64),
        ("step", np.float64),  # 1 / its curvature
        ("change", np.float64),
        ("before", np.float64),  # the change a sweep earlier
    ]
)


class Prices(NamedTuple):
    by_filter: Array  # thresholds
    by_atom: Array  # (K, places) factors on those, or no rows
    ridges: Array  # by filter
    floor: float  # 0 for non-negative codes, and -inf otherwise


@inlined
def price_of(prices: Prices, k: int, place: int) -> float:
    return prices.by_filter[k] * (prices.by_atom[k, place] if len(prices.by_atom) else 1.0)


@routine
def invert_prices(prices: Prices, place: int, out: Array) -> None:
    for k in range(len(prices.by_filter)):
        out[k] = 1 / price_of(prices, k, place)


@allocating
def _choose(
    window: Window,
    exact: Plane,
    banks: tuple[Bank, Bank],
    prices: Prices,
    support: tuple[Array, Array, Array, Array],
    shape: Geometry,
) -> Array:
    """The support and, at each place, as many more atoms as it has or as a stride has pixels."""
    (firsts, nexts, atoms, values), n_filters = support, len(prices.by_filter)
    quota = min(n_filters, (shape.down * shape.across * window.span // shape.width + 1) // 2)
    members, count = np.empty(2 * len(atoms) + quota * len(firsts), MEMBER), 0
    patches, pulls = correlation_room(banks[1].panels, n_filters)
    inverses = blank(pulls.shape[1], np.float32)
    for place in range(len(firsts)):
        if place % RUN == 0:
            correlate_run(window, exact, banks[0], place, banks[1].panels, patches, pulls)
        if place == 0 or len(prices.by_atom):
            invert_prices(prices, window.places[place], inverses)
        ratios, entry, first = pulls[place % RUN], firsts[place], count
        for j in range(0, len(ratios), LANES32):
            store(ratios, j, pull(load(ratios, j), prices.floor) * load(inverses, j))
        while entry >= 0:
            k = atoms[entry] // (shape.rows * shape.columns)
            members[count].place, members[count].k, members[count].code = place, k, values[entry]
            ratios[k], entry, count = 0, nexts[entry], count + 1
        for _ in range(max(quota, count - first)):
            k, ratio = argmax(ratios, len(ratios))
            if not ratio > NEAR:
                break
            members[count].place, members[count].k, members[count].code = place, k, 0.0
            ratios[k], count = 0, count + 1
    return members[:count]


@routine
def _measure(window: Window, exact: Plane, squares: Plane, prices: Prices, members: Array) -> float:
    """Fill the members in; returns the worst violation of optimality, as a share of a threshold."""
    worst = 0.0
    for member in members:
        k, start = np.int64(member.k), window.starts[member.place]
        member.start, member.change, member.before = start, 0.0, 0.0
        member.price = price_of(prices, k, window.places[member.place])
        member.slope = inner(window, exact, start, k) - prices.ridges[k] * member.code
        member.step = 1 / (inner(window, squares, start, k) + prices.ridges[k] + 1e-30)
        if member.code:
            worst = max(worst, abs(member.slope / member.price - np.sign(member.code)))
        else:
            worst = max(worst, abs(max(member.slope, prices.floor)) / member.price - 1)
    return worst


@routine
def _sweep(window: Window, rough: Plane, prices: Prices, members: Array) -> tuple[float, float]:
    """The worst violation met, and the objective's change but for the square of the residual's."""
    worst, total = 0.0, 0.0
    for member in members:
        k, code, price = np.int64(member.k), member.code, member.price
        ridge = prices.ridges[k]
        slope = member.slope + inner(window, rough, member.start, k) - ridge * member.change
        up = member.change + (slope - price) * member.step
        down = member.change + (slope + price) * member.step
        change = max(max(up, min(down, -code)), prices.floor - code)
        if change != member.change:
            lay(window, rough, member.start, k, member.change - change)
            worst = max(worst, abs(change - member.change) / (member.step * price))
            member.change = change
        sign = 1.0 if code > 0 else -1.0
        growth = max(sign * change, -sign * change - 2 * abs(code))  # |code + change| - |code|
        total += price * growth - (member.slope - ridge * change / 2) * change
    return worst, total


@routine
def _extrapolate(values: Array, before: Array, members: Array, momentum: float) -> None:
    for i in range(0, len(values), LANES32):
        now = load(values, i)
        store(values, i, fma(now - load(before, i), momentum, now))
        store(before, i, now)
    for member in members:
        change = member.change
        member.change, member.before = change + momentum * (change - member.before), change


@routine
def _half_square(values: Array) -> float:
    total = simd.splat(values, 0)
    for i in range(0, len(values), LANES32):
        total = fma(load(values, i), load(values, i), total)
    return simd.lane_sum(total) / 2


@allocating
def _shuffled(members: Array, seed: int) -> Array:
    mixed, state = np.empty(len(members), MEMBER), np.uint64(seed)
    for i in range(len(members)):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = np.int64((state >> np.uint64(32)) * np.uint64(i + 1) >> np.uint64(32))
        mixed[i] = mixed[j]
        mixed[j] = members[i]
    return mixed


@allocating
def _descend(
    window: Window, rough: Plane, prices: Prices, members: Array, goal: float, budget: int
) -> int:
    """Sweep until no violation is over `goal`; returns the number of sweeps."""
    before, last, streak = blank(len(rough.values), np.float32), 0.0, 0
    for i in range(len(before)):
        rough.values[i] = 0
    for sweep in range(budget):
        _extrapolate(rough.values, before, members, streak / (streak + 3))
        worst, objective = _sweep(window, rough, prices, members)
        if worst <= goal:
            return sweep + 1
        objective += _half_square(rough.values)
        streak, last = (streak + 1 if objective <= last else 0), objective
    return budget


@kernel
def improve_tile(
    canvas: Array,
    mask: Array,
    bank_arrays: tuple[tuple[Array, ...], tuple[Array, ...], Array],
    price_parts: tuple[Array, Array, Array, float],
    geometry: tuple[int, ...],
    places: tuple[int, ...],
    atoms: Array,
    values: Array,
    limits: tuple[float, int, int, int],
) -> Any:
    """Returns the tile's new atoms and values, its last round's violation, and the sweeps taken.

    `canvas` holds the residual, and is kept up to date. `limits` are the violation that needs no
    work, the most rounds, the most sweeps in one, and the most in all.
    """
    banks = Bank(*bank_arrays[0]), Bank(*bank_arrays[1])
    prices, shape, tile = Prices(*price_parts), Geometry(*geometry), Tile(*places)
    (allowed, rounds, most, budget), worst, sweeps = limits, 0.0, 0
    window, exact = cut(canvas, mask, shape, tile, banks[0])
    seen = blank(len(exact.seen), np.float32)
    for i in range(len(seen)):
        seen[i] = exact.seen[i]
    rough = plane(window, blank(len(seen), np.float32), seen, banks[1].vectors, banks[1])
    squares = Plane(seen, seen, bank_arrays[2], rough.steps)
    for _ in range(rounds):
        firsts, nexts = chains(atoms, shape, tile)
        members = _choose(window, exact, banks, prices, (firsts, nexts, atoms, values), shape)
        worst = _measure(window, exact, squares, prices, members)
        if worst <= allowed or sweeps == budget:
            break
        members, goal = _shuffled(members, budget - sweeps), max(PROGRESS * worst, allowed / 2)
        sweeps += _descend(window, rough, prices, members, goal, min(most, budget - sweeps))
        atoms, values, count = np.empty(len(members), np.int64), np.empty(len(members)), 0
        for member in members:
            if member.change:
                lay(window, exact, member.start, np.int64(member.k), -member.change)
            atoms[count] = member.k * shape.rows * shape.columns + window.places[member.place]
            values[count] = member.code + member.change
            count += values[count] != 0
        atoms, values = atoms[:count], values[:count]
    if sweeps:
        paste(canvas, window, exact.values)
    return atoms, values, worst, sweeps
