"""Kernels as people first write them, beside the libraries that they would otherwise call. suite.py runs them."""
