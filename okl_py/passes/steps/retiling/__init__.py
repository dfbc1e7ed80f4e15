"""The steps that tile a nest anew, if its positions do not talk to each other.

Each sets one part of a `Tiling`, and nest.py writes the nest for that from the iterations of the one as written.
"""
