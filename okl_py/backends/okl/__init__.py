"""Prints trees as OKL, to show what a pass has done."""
