"""Memory on a device, and how values get into it and out of it."""
