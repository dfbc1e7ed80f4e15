"""The OpenCL mode."""
