"""What a program means: its names and types, and the facts that passes rely on.

facts.py runs each analysis when it is first asked for. It also says whether a variable's address is taken, and whether
a nest has *opaque code*, which is inline assembly or a name that only the backend's compiler knows. An analysis that
one step alone uses is in that step's folder.

- definitions.py finds where each variable gets its values, and which loops are counted.
- points_to.py finds which objects a statement reads and writes, through pointers and helpers too.
- linear.py writes integers as sums of terms or as polynomials, and addresses.py an lvalue as a base and an offset.
- conditions.py reads a test as comparisons, with one rule for wrap-around.
- contexts.py finds the loops and guards around a statement, and bounds.py the ranges of integers under them.
- regions.py and hazards.py say whether two positions may touch the same bytes, and so whether a barrier is needed.
- uniformity.py says along which axes of the block and of the grid a value or a statement may differ.
- workload.py counts the instructions and bytes of one tile, for the cost model.
- timeline.py says what may be declared or written between two statements.
- origins.py spells a thread's own values so that any other thread can work them out.
- reductions.py finds the updates that have one place for a block or a launch, and rows.py those with one for each row.
  A *witness* is an access that could tell that such an update has been put off.
- scratch.py says whether a plain variable may hold another iteration's value.
- along_rows.py finds the values that are the same at every position of an innermost `@inner` loop.
- invariants.py finds the expressions that keep one value through one run of a loop.
- symbolic.py, trial_run.py and races.py run a few iterations, with symbols for unknown values, to find races.
- extents.py and retrace.py find the most iterations that a parallel loop has, as the host can work it out.
- iteration_space.py, merging.py, unflattening.py and triangles.py find the box of iterations that a nest spells.
- formulas.py finds the expressions that any thread, or the host, can work out.
- stretches.py finds the bytes within which an access stays.
- elementwise.py finds the arrays of which each iteration takes the next element.
- sizes.py says how many bytes the variables of a nest take.
- validation.py and atomics.py check that the source keeps OKL's rules.
"""
