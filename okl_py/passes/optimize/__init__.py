"""Optimisations, one step to a file."""
