"""Rewrites of the typed tree, one to a file. pipeline.py gives their order."""
