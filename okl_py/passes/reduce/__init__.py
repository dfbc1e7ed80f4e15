"""Reductions: updates of one place that are combined in registers, then across a block, then across the grid.

The work is done in three passes, so that the optimiser's steps can run in between:

1. `ordering.settle_order` decides all that the bits of a floating-point `@reduce` depend on. It runs before a nest is
   specialised, and asks nothing of the target or of the options.
2. `blocks.reduce_within_blocks` writes the joins that end within a tile, and numbers the remaining updates that have
   one place for the grid. To the steps, those still are atomic updates.
3. `grid.reduce_across_grids` rewrites the numbered updates, in each variant that the steps have made.

An update that has one place for each row of a block takes none of these. `by_rows.reduce_by_rows` makes ordinary loops
of it, after the first of them.
"""
