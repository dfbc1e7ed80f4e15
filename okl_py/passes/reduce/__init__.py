"""Reductions: updates of one place that are combined in registers, then across a block, then across the grid."""
