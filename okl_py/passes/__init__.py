"""Rewrites of the typed tree, one to a file. compiler.py gives their order."""
