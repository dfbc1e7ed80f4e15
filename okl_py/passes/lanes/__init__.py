"""On a CPU, runs the positions of `@inner` loops in the lanes of explicit vectors. lowering.py is the pass.

The step `simd` only notes a width in the plan, and this pass then rewrites the loops. A vector has the type `Lanes` and
takes C's operators. All else is done by builtins, which backends/dialects/vectors.py spells in the vector extensions
that g++ and clang share.

- lowering.py cuts each row into whole vectors and an end, and writes the loops around them.
- rows.py reads the loops as rows, and cleaning.py inlines helpers and splits structs.
- strides.py finds how each value changes from lane to lane, and effects.py what a statement may change.
- widening.py writes one body for all lanes, and storage.py places its variables.
- sums.py chooses how many vectors and rows run in step, blocking.py writes their loops, and panels.py makes aligned
  copies of what the rows share.
"""
