"""Declines the loops that NVIDIA's compilers get wrong once a thread takes several iterations.

    double *const at = x + (long) i;
    for (k = 0; k < m; ++k) at[128 + last] += at[128 + k * (long) n];

Before CUDA 13.2 they may add the 128 twice to the address that stays put. Our own builds turn the faulty pass off, but
printed source may be compiled without that flag. So a thread's later iterations must not bring such a constant into a
loop that had none. A load that the compiler can take out of the loop is safe.
"""

from __future__ import annotations

from okl_py.diagnostics import Declined
from okl_py.passes.steps.retiling.accesses import Accesses
from okl_py.tree import walk


def require_sound_loops(accesses: Accesses) -> None:
    for loop, header in accesses.facts.definitions.counted.items():
        if accesses.is_short_loop(loop):
            continue
        own = accesses.within(*loop.body)
        moving = {each.cell for each in own if accesses.moves_with(each.at, header.counter)}
        jumps = walk.has_jump_out(loop.body)
        hoisted = [] if jumps or any(each.writes for each in own) else accesses.certain_loads(loop.body)
        for each in own:
            if each.cell in moving and not accesses.moves_with(each.at, header.counter) and each.at not in hoisted:
                raise Declined(
                    f"a loop accesses '{each.cell.name}' at a fixed and at a moving address, "
                    "which some of NVIDIA's compilers would then get wrong"
                )
