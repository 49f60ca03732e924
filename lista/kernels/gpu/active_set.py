"""The active-set method of `reference.active_set`, with one program for a row's whole solve.

A launch gives each row a fixed number of slots for its support. A row that needs more is left to
the next launch, which has twice as many: so rows are grouped by size, and the host never asks.

Every branch hangs on a reduction on which all threads agree. So no NaN may enter a minimum or a
maximum, and no product may fuse with a sum, which would round differently in each thread.

A search's `state` is the factor; each slot's atom, code and sign (0 if the slot is free); each
atom's sign (0 outside the support); and the height, above which no slot has been used.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lista.kernels import backend, reference, support
from lista.kernels.gpu import trials
from lista.kernels.gpu.factor import append, empty, remove, solve

MAX_ATOMS = 4096  # more do not fit a program's registers
SLOT_COUNTS = 64, 128, 256, 512, 1024
MAX_SLOTS_ON_CHIP = 128  # in float32
TILE_ENTRIES = 4096
SCRATCH_ENTRIES = 2**26  # for the factors that are not on chip
BITS_IN_FLIGHT = tl.constexpr(128)  # for each atom: four rows of a Gram matrix, or two in float64

HUGE = tl.constexpr(support.HUGE)
POLISH = tl.constexpr(reference.POLISH)
URGENCY = tl.constexpr(reference.URGENCY)
# As `reference` and `support` define them for float64. In float32 they set only the speed.
NOISE_32, FLAT_32, DEPENDENT_32 = map(tl.constexpr, (5e-7, 2e-6, 2e-5))
NOISE_64, FLAT_64, DEPENDENT_64 = map(
    tl.constexpr, (reference.NOISE, support.FLAT, support.DEPENDENT)
)


@triton.jit
def _largest(values, labels):  # type: ignore[no-untyped-def]
    """The largest value that is over 0, or 0, and the lowest label that has it."""
    values = tl.where(values > 0, values, 0.0).to(tl.float32)
    largest = tl.max(values)
    return largest, tl.min(tl.where(values == largest, labels, 2**30))


@triton.jit
def _free_slot(signs, SLOTS: tl.constexpr):  # type: ignore[no-untyped-def]
    return tl.min(tl.where(signs == 0, tl.arange(0, SLOTS), SLOTS))


@triton.jit
def _correlate(targets, gram_ptr, n_atoms, members, codes, height, members_ptr, values_ptr):  # type: ignore[no-untyped-def]
    """targets - codes @ gram[members]. The slots pass through memory, so that all can read each."""
    slots, atoms = tl.arange(0, members.shape[0]), tl.arange(0, targets.shape[0])
    values_ptr = values_ptr.to(gram_ptr.dtype)
    tl.store(members_ptr + slots, members * n_atoms)
    tl.store(values_ptr + slots, -codes)
    tl.debug_barrier()
    unrolled: tl.constexpr = BITS_IN_FLIGHT // targets.dtype.primitive_bitwidth
    for first in range(0, height, unrolled):
        for offset in tl.static_range(unrolled):
            line_ptr = gram_ptr + tl.load(members_ptr + first + offset)
            line = tl.load(line_ptr + atoms, mask=atoms < n_atoms, other=0.0)
            targets = tl.fma(line, tl.load(values_ptr + first + offset), targets)
    return targets


@triton.jit
def _adopt(  # type: ignore[no-untyped-def]
    start, codes_ptr, gram_ptr, n_atoms, rank, factor, SLOTS: tl.constexpr, TILE: tl.constexpr
):
    """Give slots to a start's atoms, largest first, but not to those that depend on others."""
    kind: tl.constexpr = gram_ptr.dtype.element_ty
    dependent: tl.constexpr = DEPENDENT_32 if kind == tl.float32 else DEPENDENT_64
    slots, atoms = tl.arange(0, SLOTS), tl.arange(0, start.shape[0])
    members, height = tl.zeros((SLOTS,), tl.int32), 0
    sizes, atom_signs = tl.abs(start), tl.zeros_like(start)
    size, atom = _largest(sizes, atoms)
    while (size > 0) & (height < tl.minimum(rank, SLOTS)):
        line_ptr = gram_ptr + atom * n_atoms
        entries = tl.load(line_ptr + members, mask=slots < height, other=0.0)
        solved, explained = solve(factor, entries, height, SLOTS, TILE)
        square = tl.load(line_ptr + atom)
        if square - explained > dependent * square:
            factor = append(factor, height, solved, square - explained, SLOTS, TILE)
            members = tl.where(slots == height, atom, members)
            atom_signs = tl.where(atoms == atom, tl.where(start > 0, 1.0, -1.0), atom_signs)
            height += 1
        sizes = tl.where(atoms == atom, 0.0, sizes)
        size, atom = _largest(sizes, atoms)
    codes = tl.load(codes_ptr + members, mask=slots < height, other=0.0)
    signs = (codes > 0).to(tl.float32) - (codes < 0).to(tl.float32)
    return factor, members, codes.to(kind), signs, atom_signs, height


@triton.jit
def _move(state, entering, imbalances_ptr, gram_ptr, n_atoms, TILE: tl.constexpr):  # type: ignore[no-untyped-def]
    """Raise the entering atom until it is in balance, or for -1, take Newton's step.

    A code that reaches zero on the way leaves. Returns the state, and whether the move was made.
    """
    factor, members, codes, signs, atom_signs, height = state
    SLOTS: tl.constexpr = members.shape[0]
    flat: tl.constexpr = FLAT_32 if gram_ptr.dtype.element_ty == tl.float32 else FLAT_64
    slots, atoms = tl.arange(0, SLOTS), tl.arange(0, atom_signs.shape[0])
    newton, atom = entering < 0, tl.maximum(entering, 0)
    line_ptr, imbalance = gram_ptr + atom * n_atoms, tl.load(imbalances_ptr + atom)
    heading = tl.where(newton | (imbalance < 0), -1.0, 1.0)
    entries = tl.load(tl.where(newton, imbalances_ptr, line_ptr) + members)
    square, excess = tl.load(line_ptr + atom), tl.where(newton, 1.0, tl.abs(imbalance))
    risen, moving, made = tl.zeros_like(excess), True, False
    while moving:
        solved, explained = solve(factor, tl.where(signs != 0, entries, 0.0), height, SLOTS, TILE)
        curvature = tl.where(newton, 1.0, square - explained)
        curved = newton | (curvature > flat * square)
        limit = tl.where(curved, excess / tl.where(curved, curvature, 1.0), HUGE)
        fall = heading * solved
        falling = fall * signs > 0
        rooms = tl.abs(codes.to(fall.dtype) / tl.where(falling, fall, 1.0))
        rooms = tl.where(falling & (rooms < HUGE), rooms, HUGE)
        room, slot = tl.min(rooms), _free_slot(signs, SLOTS)
        moving = room < limit
        made = (limit < HUGE) & (newton | (slot < SLOTS))
        length = tl.where(moving, room, tl.where(made, limit, 0.0))
        codes -= (length * fall).to(codes.dtype)
        codes = tl.where(codes * signs > 0, codes, 0.0)
        risen, excess = risen + length, tl.maximum(excess - length * curvature, 0.0)
        if moving:
            slot = tl.min(tl.where(rooms == room, slots, SLOTS))
            factor = remove(factor, slot, height, SLOTS, TILE)
            leaving = tl.max(tl.where(slots == slot, members, 0))
            atom_signs = tl.where(atoms == leaving, 0.0, atom_signs)
            codes, signs = tl.where(slots == slot, 0.0, codes), tl.where(slots == slot, 0.0, signs)
        elif made & (entering >= 0):
            factor = append(factor, slot, solved, curvature, SLOTS, TILE)
            members = tl.where(slots == slot, atom, members)
            codes = tl.where(slots == slot, (heading * risen).to(codes.dtype), codes)
            signs = tl.where(slots == slot, heading, signs)
            atom_signs = tl.where(atoms == atom, heading, atom_signs)
            height = tl.maximum(height, slot + 1)
    return (factor, members, codes, signs, atom_signs, height), made


@triton.jit
def _per_atom(row, atoms, kind: tl.constexpr):  # type: ignore[no-untyped-def]
    targets_ptr, thresholds_ptr, threshold_stride, n_atoms, _, _ = row
    targets = tl.load(targets_ptr + atoms, mask=atoms < n_atoms, other=0.0)
    thresholds = tl.load(thresholds_ptr + atoms * threshold_stride, mask=atoms < n_atoms, other=1.0)
    return targets.to(kind), tl.minimum(thresholds, HUGE).to(kind)


@triton.jit
def _search(state, row, gram_ptr, rough_ptr, scratch, steps, TILE: tl.constexpr):  # type: ignore[no-untyped-def]
    """Move until no atom is out of balance by more than the noise of `gram_ptr`'s type."""
    _, _, _, n_atoms, positive, slack = row
    members_ptr, values_ptr, imbalances_ptr = scratch
    kind: tl.constexpr = gram_ptr.dtype.element_ty
    rounding: tl.constexpr = NOISE_32 if kind == tl.float32 else NOISE_64
    polish: tl.constexpr = 1.0 if kind == tl.float32 else POLISH
    factor, members, codes, signs, atom_signs, height = state
    codes = codes.to(kind)
    state = factor, members, codes, signs, atom_signs, height
    atoms = tl.arange(0, atom_signs.shape[0])
    targets, thresholds = _per_atom(row, atoms, kind)
    reach = _largest(tl.abs(targets), atoms)[0]
    stalled, previous, made, searching = 0.0, HUGE, True, steps > 0
    while searching:
        factor, members, codes, signs, atom_signs, height = state
        if kind == tl.float64:  # too large to keep in registers through a move
            targets, thresholds = _per_atom(row, atoms, kind)
        correlations = _correlate(
            targets, gram_ptr, n_atoms, members, codes, height, members_ptr, values_ptr
        )
        sides = tl.where((correlations < 0) & (positive == 0), -1.0, 1.0)
        sides = tl.where(atom_signs != 0, atom_signs, sides)
        imbalances = (correlations - sides * thresholds).to(imbalances_ptr.dtype.element_ty)
        tl.store(imbalances_ptr + atoms, imbalances)
        tl.debug_barrier()
        noise = rounding * (reach + tl.sum(tl.abs(codes.to(tl.float32))))
        floor, excess = tl.maximum(polish * noise, stalled), sides * imbalances.to(tl.float32)
        scores = excess - tl.maximum(noise, stalled) - slack * thresholds.to(tl.float32)
        scores = tl.where(atom_signs != 0, URGENCY * (tl.abs(excess) - floor), scores)
        worst, entering = _largest(scores, tl.where(atom_signs != 0, -1, atoms))
        if (entering < 0) & (worst > previous / 2):  # Newton's steps have stopped helping
            stalled = 2 * (worst / URGENCY + floor)
        elif worst > 0:
            state, made = _move(state, entering, imbalances_ptr, rough_ptr, n_atoms, TILE)
        previous = tl.where(entering < 0, worst, HUGE)
        previous = tl.where(tl.sum(tl.abs(state[3] - signs)) > 0, HUGE, previous)
        steps -= 1
        searching = (worst > 0) & made & (steps > 0)
    return state, steps, made


@triton.jit(
    do_not_specialize=[
        *("n_rows", "n_atoms", "gram_stride", "row_stride", "threshold_stride"),
        *("positive", "rank", "most"),
    ]
)
def active_set_kernel(  # type: ignore[no-untyped-def]
    gram_ptr,
    rough_ptr,  # the Gram matrix again, in the type of the search
    targets_ptr,
    thresholds_ptr,
    codes_ptr,
    steps_ptr,  # what each row has left, or 0 once it is finished
    members_ptr,
    values_ptr,
    imbalances_ptr,
    factors_ptr,
    n_rows,
    n_atoms,
    gram_stride,
    row_stride,
    threshold_stride,
    positive,
    slack,
    rank,
    most,  # a start with more atoms is left to the next launch
    WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
    TILE: tl.constexpr,
):
    program, atoms = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    kind: tl.constexpr = rough_ptr.dtype.element_ty
    scratch = (
        members_ptr + program * SLOTS,
        values_ptr + program * 2 * SLOTS,
        imbalances_ptr + program * WIDTH,
    )
    for index in range(program, n_rows, tl.num_programs(0)):
        steps, own_codes = tl.load(steps_ptr + index), codes_ptr + index * n_atoms
        own_thresholds = thresholds_ptr + index * row_stride
        wanted = (atoms < n_atoms) & (steps > 0)
        barred = tl.load(own_thresholds + atoms * threshold_stride, mask=wanted, other=0.0) >= HUGE
        start = tl.load(own_codes + atoms, mask=wanted & ~barred, other=0.0).to(tl.float32)
        if (steps > 0) & (tl.sum((start != 0).to(tl.int32)) <= most):
            gram, rough = gram_ptr + index * gram_stride, rough_ptr + index * gram_stride
            targets = targets_ptr + index * n_atoms
            row = targets, own_thresholds, threshold_stride, n_atoms, positive, slack
            factor = empty(factors_ptr + program * SLOTS * SLOTS, SLOTS, TILE)
            state, made = _adopt(start, own_codes, rough, n_atoms, rank, factor, SLOTS, TILE), True
            if kind == tl.float32:
                state, steps, made = _search(state, row, rough, rough, scratch, steps, TILE)
            # A move that could not be made, as for want of a slot, is left to the next launch.
            allowed = tl.where(made, steps, 0)
            final, left, refined = _search(state, row, gram, rough, scratch, allowed, TILE)
            _, members, codes, signs, _, _ = final
            tl.debug_barrier()  # every thread has read the start
            tl.store(own_codes + atoms, 0.0, mask=atoms < n_atoms)
            tl.debug_barrier()
            tl.store(own_codes + members, codes, mask=(signs != 0) & (tl.abs(codes) < HUGE))
            tl.store(steps_ptr + index, tl.where(made, tl.where(refined, 0, left), steps))


def _slot_counts(rank: int, single: bool) -> list[int]:
    """A search in float64 is rare, so it has just one launch."""
    most = max(32, triton.next_power_of_2(rank))
    return [slots for slots in SLOT_COUNTS if slots <= most] if single and most > 32 else [most]


def active_set(
    gram: Tensor,
    targets: Tensor,
    thresholds: Tensor,
    codes: Tensor,
    positive: bool,
    slack: float,
    steps: int,
    rank: int,
    rough: Tensor | None = None,
) -> Tensor | None:
    """Given `rough`, which is `gram` in float32, it searches on that and refines on `gram`."""
    (n_rows, n_atoms), single = codes.shape, rough is not None
    if n_atoms > MAX_ATOMS:
        return None
    gram, targets, codes = gram.contiguous(), targets.contiguous(), codes.contiguous()
    rough, thresholds = gram if rough is None else rough, thresholds.expand(codes.shape)
    steps_left = codes.new_full((n_rows,), steps, dtype=torch.int32)
    sizes = n_rows, n_atoms, n_atoms**2 * (gram.ndim == 3), *thresholds.stride()
    width, slot_counts = max(triton.next_power_of_2(n_atoms), 128), _slot_counts(rank, single)
    backend.vouch(trials.active_set, active_set, codes.device, width, tuple(slot_counts), single)
    for slots in slot_counts:
        on_chip = slots <= (MAX_SLOTS_ON_CHIP if single else 32)
        warps = max(1 if slots == 32 else 4 if slots == 64 else 8, min(width // 256, 8))
        programs = n_rows if on_chip else min(n_rows, SCRATCH_ENTRIES // slots**2)
        active_set_kernel[(programs,)](
            *(gram, rough, targets, thresholds, codes, steps_left),
            steps_left.new_empty(programs, slots),
            codes.new_empty(programs, 2 * slots, dtype=torch.float32),  # room for either type
            rough.new_empty(programs, width),
            rough.new_empty(1 if on_chip else programs * slots**2),
            *sizes,
            int(positive),
            slack,
            rank,
            n_atoms if slots >= rank else slots - slots // 16,
            WIDTH=width,
            SLOTS=slots,
            TILE=slots if on_chip else max(1, TILE_ENTRIES // slots),
            num_warps=warps,
            maxnreg=255,  # or ptxas spills a few, to fit one more program
            enable_fp_fusion=False,
        )
    return codes
