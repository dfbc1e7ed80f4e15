"""Printers of a kernel's host code."""
