"""Rewrites a kernel in the plain form that okl_py/derive/forms.py describes."""
