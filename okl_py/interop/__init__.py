"""Kernels in PyTorch, JAX, IPython and Pygments. Each of those is imported only by its own module here."""
