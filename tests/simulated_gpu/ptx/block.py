"""Run one block, with all of its threads in step for as long as they agree on every branch."""

from tests.simulated_gpu.ptx import steps as s
from tests.simulated_gpu.ptx.arithmetic import compute
from tests.simulated_gpu.ptx.memory import BLOCK_START, LAST_BARRIER, NOW, access
from tests.simulated_gpu.ptx.steps import compiled

VISITS, THREADS, CELLS = range(3)  # the columns of a tally
FINISHED = 2**30  # as a thread's next step


@compiled
def _meets_others(action):
    return action == s.SHUFFLE or action == s.BARRIER or action == s.WARP_BARRIER


@compiled
def _can_take(action, index, following):
    """A barrier waits for the whole block; a shuffle, for whole warps."""
    if not _meets_others(action):
        return True
    for thread in range(len(following)):
        leader = 0 if action == s.BARRIER else thread & ~31
        if (following[thread] == index) != (following[leader] == index):
            return False
    return True


@compiled
def _schedule(steps, following):
    """The earliest step that can be taken, FINISHED if all have returned, or -1 if none can."""
    best, stuck, tried = FINISHED, False, -1
    for index in following:
        if index < best and index != tried:
            tried = index
            if _can_take(steps[index].action, index, following):
                best = index
            else:
                stuck = True
    return -1 if best == FINISHED and stuck else best


@compiled
def _cells(addresses, taking):
    """Neighbours in a warp that touch the same cell are served together."""
    count = 0
    for thread in range(len(taking)):
        repeats = (
            thread & 31 > 0
            and taking[thread - 1] > 0
            and addresses[thread] == addresses[thread - 1]
        )
        count += 1 if taking[thread] and not repeats else 0
    return count


@compiled
def run_block(steps, registers, scratch, regions, stamps, clock, tally):
    """Returns a fault or FINE, and the step at which it stopped."""
    following, active, result = scratch[0], scratch[1], scratch[2]
    n_threads, index, together = len(active), 0, True
    clock[NOW] += 1
    clock[BLOCK_START] = clock[LAST_BARRIER] = clock[NOW]
    while index != FINISHED:
        step, n_active = steps[index], n_threads
        action, taking = step.action, registers[step.guard]
        if step.guard != s.ALWAYS or not together:
            n_active = 0
            for thread in range(n_threads):
                active[thread] = taking[thread] & (together or following[thread] == index)
                n_active += active[thread]
            taking = active
        tally[index, VISITS] += 1
        tally[index, THREADS] += n_active

        if action <= s.SHUFFLE:
            out, a, b = registers[step.out], registers[step.a], registers[step.b]
            if action < s.SHUFFLE:
                target = out if n_active == n_threads else result
                compute(action, step.type, step.detail, target, a, b, registers[step.c])
            else:
                for thread in range(n_threads):
                    result[thread] = a[thread & ~31 | b[thread] & 31]
            if action == s.SHUFFLE or n_active < n_threads:
                for thread in range(n_threads):
                    out[thread] = result[thread] if taking[thread] else out[thread]
        elif action <= s.ATOMIC:
            tally[index, CELLS] += _cells(registers[step.a], taking)
            fault = access(step, registers, taking, regions, stamps, clock)
            if fault:
                return fault, index
        elif action <= s.WARP_BARRIER:
            clock[NOW] += 1
            if action == s.BARRIER:
                clock[LAST_BARRIER] = clock[NOW]

        jumps = action >= s.BRANCH and n_active > 0
        goal = FINISHED if action == s.RETURN else step.detail
        if together and (not jumps or n_active == n_threads):
            index = goal if jumps else index + 1
            continue
        for thread in range(n_threads):
            if together or following[thread] == index:
                following[thread] = goal if jumps and taking[thread] else index + 1
        last, index = index, _schedule(steps, following)
        if index < 0:
            return s.DIVERGENCE, last
        together = True
        for thread in range(n_threads):
            together &= following[thread] == index
    return s.FINE, 0
