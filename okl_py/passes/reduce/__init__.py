"""Reductions: updates of one place that are combined in registers, then across a block, then across the grid.

The work is done in three passes, so that the optimiser's steps can run in between:

1. `finding.number_ordered_totals` settles which floating-point totals the launch has, before a nest is specialised.
2. `blocks.reduce_within_blocks` rewrites the updates that have one place for a block, and numbers the remaining ones
   that have one for the grid. To the steps, those still are atomic updates.
3. `grid.reduce_across_grids` rewrites the numbered updates, in each variant that the steps have made.
"""
