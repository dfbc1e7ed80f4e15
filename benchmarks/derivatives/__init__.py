"""The suite `derivatives`: tangents and adjoints of the production and textbook kernels."""
