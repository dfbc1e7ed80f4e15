"""Tangents and adjoints of kernels, from typed tree to typed tree.

`plain/` first rewrites a kernel in a small part of the language, which forms.py describes. tangent.py works on that
directly. For an adjoint, `reverse/` runs it backwards, and `placing/` decides which iteration adds to which gradient.

kernels.py has the order of the steps. translation/deriving.py prints the result as OKL, which is built like any source.

The *plain form* has no helpers, pointer variables, jumps or effects inside expressions, and assigns one number at a
time. In `plain/`:

- flattening.py, helpers.py, structs.py and jumps.py remove effects, calls, copies of structs and jumps.
- copies.py writes `memcpy` and `memset` as loops over whole numbers.
- rounding.py keeps those from fusing products that the original does not.
- pointers.py turns pointer variables into offsets into known arrays.
- counters.py makes each loop a `for` whose iterations are known when it starts, or a `while`.
- parallel.py, exclusives.py and barriers.py rewrite parallel loops until their iterations are independent.
- ordering.py makes ordinary loops of those whose iterations may still depend on each other.
- indices.py writes out the indices that helpers and `@exclusive` variables hide.
- promotion.py keeps in a variable an element that an iteration writes and reads back.
- extremes.py turns `min` and `max` over iterations into a pass for the value and a pass for the winner.

In this folder:

- activity.py finds which variables depend on the inputs that matter, and rules.py has each operation's derivative.
- effects.py finds which elements some code reads and writes, and slicing.py the part of it that computes some values.
- meeting.py says whether two iterations may touch one element, across blocks too.
- gradients.py says where each gradient is kept, and signature.py makes the new parameters.
- loops.py handles loop headers, blocks.py code for all the positions of a block, and finishing.py tidies the result.

The adjoint of a statement expects the variables as they were before that statement. A list of statements therefore runs
a slice of itself forwards, and then each statement's adjoint in reverse order. Values are computed again, and are
stored only if something overwrites them in between. In `reverse/`:

- sweeps.py writes the adjoint of a list of statements, and stores.py that of one assignment.
- serial_loops.py runs an ordinary loop backwards as it is, with a tape, or with `log2(n)` checkpoints. carrying.py
  finds what its iterations pass on, which decides that.
- snapshots.py copies whole variables, and undoing.py logs the writes to memory that other iterations use too.
- host_numbers.py treats host code in the forward mode, since it cannot add to a gradient.
- repeatability.py finds stores that several iterations make, and code that would not repeat itself.

That leaves each addition to a gradient in the iteration that read the value. `placing/` then moves it, in this order:

- zeros.py removes what is computed from a gradient that is known to be zero.
- gathers.py, stencils.py and tiles.py make a stencil gather from its neighbours, and swap two loops of a product.
  shifts.py finds the neighbours, and edges.py sets aside those that wrap around.
- packing.py gives a block several tiles, if all add to the whole of one gradient, such as an operator's.
- rows.py writes as a product what a row of positions adds to a few elements.
- transposing.py, products.py and terms.py transpose a small product within a block through `@shared` memory.
- turns.py lets the positions take turns at an operator's gradient, in a form that suits tensor cores.
- implied.py removes the tests that the loops around them have settled.
- sums.py makes an iteration add to each element once.
- owners.py makes a `@shared` gradient `@exclusive`, if no two positions use one element.
- atomics.py makes the additions that may still meet `@atomic` or `@reduce`.
- fresh.py stores to a gradient that the caller has cleared, without reading it.
"""
