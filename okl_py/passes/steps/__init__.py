"""The steps of the optimiser. Each has a file, or a folder with the analyses that it alone uses."""
