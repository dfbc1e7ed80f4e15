"""What the runtime must know of the arrays of NumPy, PyTorch and other libraries, on whichever device."""
