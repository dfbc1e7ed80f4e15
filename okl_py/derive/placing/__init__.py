"""Decides which iteration adds to which element of a gradient, so that few additions must be atomic."""
