"""The step `prefetch`, and the analysis of what a tile is sure to read."""
