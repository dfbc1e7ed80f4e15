"""Runs plain code backwards, and brings back the values that each step needs."""
