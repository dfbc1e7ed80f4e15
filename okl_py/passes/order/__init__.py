"""Barriers: where they are needed, and where they may stand."""
