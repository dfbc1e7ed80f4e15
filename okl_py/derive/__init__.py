"""Tangents and adjoints of kernels, from typed tree to typed tree.

`plain/` first rewrites a kernel in a small part of the language, which forms.py describes. tangent.py works on that
directly. For an adjoint, `reverse/` runs it backwards, and `placing/` decides which iteration adds to which gradient.
"""
