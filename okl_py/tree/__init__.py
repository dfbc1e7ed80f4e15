"""The typed tree: its nodes and types, and the ways to build and walk it."""
