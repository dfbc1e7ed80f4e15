"""Devices, their memory, and kernels built for them.

The files here are the objects that users hold. building/ makes a kernel's binary, calls/ takes a call from its
arguments to its launches, and drivers/ talks to each backend's library.
"""
