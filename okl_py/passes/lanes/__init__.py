"""On a CPU, runs the positions of `@inner` loops in the lanes of explicit vectors. lowering.py is the pass."""
