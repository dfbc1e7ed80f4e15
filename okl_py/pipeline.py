"""The passes, in order. Each takes a `Compilation` and gives a new one, and none calls another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from okl_py.passes.compilation import Compilation, Pass, each_kernel, each_nest, each_variant
from okl_py.passes.instrument.rewrite import instrument
from okl_py.passes.lanes.lowering import lower_to_lanes
from okl_py.passes.legalize.assertions import report_assertions
from okl_py.passes.legalize.parameters import legalize_parameters
from okl_py.passes.legalize.scopes import declare_arrays_first
from okl_py.passes.legalize.spaces import infer_address_spaces
from okl_py.passes.lower.atomics import lower_atomics
from okl_py.passes.lower.capture import capture
from okl_py.passes.lower.common_values import share_common_values
from okl_py.passes.lower.cpu import lower_to_loops
from okl_py.passes.lower.fixed_addresses import hide_fixed_addresses
from okl_py.passes.lower.gpu import lower_to_threads
from okl_py.passes.lower.heap import move_to_heap
from okl_py.passes.lower.host import write_launches
from okl_py.passes.lower.outline import outline_tile
from okl_py.passes.lower.pins import pin_sums
from okl_py.passes.lower.restrict import settle_restrict
from okl_py.passes.lower.shared import place_shared_memory, record_shared_size
from okl_py.passes.lower.specials import spell_special_values
from okl_py.passes.lower.strides import expand_strides
from okl_py.passes.lower.tables import place_tables
from okl_py.passes.lower.tidy import tidy
from okl_py.passes.lower.tiles import lower_tiles
from okl_py.passes.normalize.axes import assign_axes
from okl_py.passes.normalize.carried import share_carried_variables
from okl_py.passes.normalize.hoist import hoist_common_values
from okl_py.passes.normalize.nests import check_rules, separate_nests
from okl_py.passes.normalize.outermost import move_outer_loops_outermost
from okl_py.passes.normalize.parallel import find_parallel_loops
from okl_py.passes.normalize.races import refuse_races
from okl_py.passes.normalize.reductions import settle_reductions
from okl_py.passes.normalize.tile_sizes import choose_tile_sizes
from okl_py.passes.normalize.wrap import position_captures, wrap_statements
from okl_py.passes.order.barriers import insert_barriers
from okl_py.passes.order.emulation import avoid_emulated_threads
from okl_py.passes.order.fission import hoist_barriers
from okl_py.passes.planning import make_plan
from okl_py.passes.reduce.blocks import reduce_within_blocks
from okl_py.passes.reduce.by_rows import reduce_by_rows
from okl_py.passes.reduce.grid import reduce_across_grids
from okl_py.passes.reduce.ordering import settle_order
from okl_py.passes.rounding.approximate import approximate
from okl_py.passes.rounding.fuse import fuse_multiply_adds
from okl_py.passes.rounding.reassociate import reassociate
from okl_py.passes.rounding.sizes import round_as_the_host
from okl_py.passes.search.tune import tune
from okl_py.passes.steps.distribute import distribute_sums
from okl_py.passes.steps.interchange import Interchange
from okl_py.passes.steps.specialize import specialize
from okl_py.passes.steps.step import as_pass
from okl_py.passes.steps.unroll import Unroll
from okl_py.passes.steps.vectorize import Vectorize
from okl_py.passes.steps.whole_rows import WholeRows


class Stage(NamedTuple):
    name: str
    run: Pass
    promises: tuple[str, ...] = ()
    """The checks of tree/verify.py that hold of every nest from here on."""


STAGES = (
    # From here on, a @tile loop that left its size to us is like any other.
    Stage("tile_sizes", each_kernel(choose_tile_sizes)),
    # All else reads parallel loops in this one form: a start, a step and a trip count.
    Stage("parallel", each_kernel(find_parallel_loops)),
    # From here on each nest has facts of its own, which a change to another leaves alone.
    Stage("nests", each_kernel(separate_nests), ("no_loop_attributes",)),
    # Which @outer loops are the grid depends on what is between them, so this precedes wrapping.
    Stage("axes", each_variant(assign_axes), ("axes_are_numbered", "outer_loops_form_one_chain")),
    # Before any statement moves, so that an error names what the user wrote. Later passes count on the rules.
    Stage("rules", each_kernel(check_rules)),
    # It may make an update atomic, which the passes for reductions must then see.
    Stage("races", each_variant(refuse_races)),
    # These two see the source's own variables, before some of them become @shared.
    Stage("reductions", each_variant(settle_reductions)),
    Stage("captures", each_variant(position_captures)),
    # What it takes out of the @inner loops need not become @shared.
    Stage("hoist", each_variant(hoist_common_values)),
    # It may make a plain variable @shared, whose writes then need positions.
    Stage("carried", each_variant(share_carried_variables)),
    # It needs the axes. From here on, each write to memory is made by known positions.
    Stage("wrap", each_variant(wrap_statements)),
    # It makes the chains of products and sums that the next pass fuses.
    Stage("reassociate", each_variant(reassociate)),
    # After all that may make an update atomic. Before the plan, so that the host sizes loops as the device runs them.
    Stage("fuse", fuse_multiply_adds),
    # Wrapping adds loops, which need masks as the others do.
    Stage("plan", each_nest(make_plan)),
    # Only now is it known what the host works out for the nest.
    Stage("sizes", each_nest(round_as_the_host)),
    # It too must know what the host works out. Before there are variants, which all get the same approximations.
    Stage("approximate", approximate),
    # After the plan, so that the launch is sized and checked by the loops as written. This is the normal form.
    Stage("outermost", each_variant(move_outer_loops_outermost), ("outer_loops_are_outermost",)),
    # Before there are variants, since a file has one copy of each table, and the search must measure with it.
    Stage("tables", place_tables),
    # Before specialising, and all else that differs between builds and targets, none of which may change a sum.
    Stage("totals", each_variant(settle_order)),
    # Before all that gains from constants: a known block needs fewer barriers, and more loops unroll.
    Stage("specialize", each_kernel(specialize)),
    # It needs the size of the block, and leaves its barriers to the next pass.
    Stage("reduce_rows", each_nest(reduce_by_rows)),
    # Who touches an element depends on the block, so a specialised nest gets its own.
    Stage("barriers", each_variant(insert_barriers)),
    # Only now is it known whether the nest needs a barrier.
    Stage("emulation", each_variant(avoid_emulated_threads)),
    # Masked threads must reach barriers too, the compiler's as well as the user's.
    Stage("fission", each_variant(hoist_barriers), ("no_barrier_is_masked",)),
    # After fission, so that the only barriers inside the @inner loops are the marks for its own cuts.
    Stage("distribute", each_variant(distribute_sums)),
    # Each loop that it ends with barriers of its own is now reached by the whole block, and who runs that is settled.
    Stage("reduce", each_nest(reduce_within_blocks)),
    # Before vectorising, whose variant copies the body with its pragmas.
    Stage("unroll", as_pass(Unroll)),
    Stage("vectorize", as_pass(Vectorize)),
    # Its variant is made from the nest with its barriers and pragmas, and is preferred to a vector one.
    Stage("tune", each_nest(tune)),
    # After the steps, so that a block keeps its totals through whatever tiles they have given it.
    Stage("reduce_grid", each_kernel(reduce_across_grids)),
    # After the reductions, whose totals for each position let the positions run in any order.
    Stage("interchange", as_pass(Interchange)),
    # After the reductions, which may have given the tiles an order.
    Stage("whole_rows", as_pass(WholeRows)),
    # No later pass adds `@shared` data, and lowering hides its size.
    Stage("shared_size", each_variant(record_shared_size)),
    # It checks the nest as a GPU would run it, barriers and all, and needs to see each atomic update.
    Stage("instrument", each_variant(instrument)),
    # The checker's probes need the index of a @dim as it was built, axis by axis.
    Stage("strides", each_variant(expand_strides)),
    # Just before the loops are lowered, since no other pass expects the positions of a row to share a variable.
    Stage("common_values", each_variant(share_common_values)),
    # One of these two removes the @inner loops.
    Stage("threads", each_variant(lower_to_threads)),
    Stage("loops", each_variant(lower_to_loops), ("no_inner_loops",)),
    # It works on the ordinary loops and arrays that the positions have become.
    Stage("lanes", each_variant(lower_to_lanes)),
    # Not earlier, since iterations that update one place must not become the lanes of a vector.
    Stage("atomics", each_variant(lower_atomics)),
    # After the arrays for positions are made, and inside the loop over tiles, so that each thread has its own.
    Stage("heap", each_variant(move_to_heap)),
    # It may put a loop around the whole block, and decides how the host launches it.
    Stage("tiles", each_nest(lower_tiles), ("no_parallel_loops",)),
    # The variables go outside any loop over tiles.
    Stage("shared", each_variant(place_shared_memory)),
    # Only now is it known which of the host's variables and sizes the device code reads.
    Stage("capture", each_nest(capture)),
    # The tile's function takes the captured parameters.
    Stage("outline", each_variant(outline_tile)),
    # Every loop and access is now in place, and none is yet wrapped in a builtin.
    Stage("fixed_addresses", each_variant(hide_fixed_addresses)),
    # It needs every load and store that will be printed, and the device kernel's own parameters.
    Stage("restrict", settle_restrict),
    # Each launch has its arguments.
    Stage("host", each_kernel(write_launches)),
    # After all that generates arithmetic.
    Stage("tidy", tidy),
    # After all that reads the values of constants.
    Stage("specials", each_variant(spell_special_values)),
    # It reads the loops and guards as they will be printed.
    Stage("pins", each_variant(pin_sums)),
    # No later pass makes an array, and the simplifier has removed the scopes that it can.
    Stage("scopes", each_variant(declare_arrays_first)),
    # Every pointer that any pass makes needs a space.
    Stage("spaces", infer_address_spaces),
    # The casts that it adds keep the spaces.
    Stage("parameters", each_variant(legalize_parameters)),
    # Its parameter comes last, and its helpers are the copies that have their spaces.
    Stage("assertions", each_variant(report_assertions)),
)

Observer = Callable[[Stage, Compilation], None]
OBSERVERS: list[Observer] = []
"""These see the result of every pass of every compilation. The tests put the verifier here."""


def run(compilation: Compilation, observers: Sequence[Observer] = (), stages: Sequence[Stage] = STAGES) -> Compilation:
    for stage in stages:
        compilation = stage.run(compilation)
        for observe in (*OBSERVERS, *observers):
            observe(stage, compilation)
    return compilation
