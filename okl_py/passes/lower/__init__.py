"""From nests to device kernels, and the host code that launches them."""
