"""Host code as Python."""
