"""Gives a thread or a block several iterations. groups.py has what every such rewrite shares.

Coarsening, packing, wide accesses, several positions, bins, reductions across the grid and persistent blocks all use
it. edges.py interleaves the groups that are not whole, for coarsening on a grid with several axes. A *flat loop* is a
nest that is one loop, numbered on through all its tiles.
"""
