"""Devices, their memory, and kernels built for them."""
