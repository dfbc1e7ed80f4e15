"""Searching over defines and properties for the fastest kernel that is still right."""
