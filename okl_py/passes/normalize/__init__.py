"""The normal form: every parallel loop has an axis, every write a position, and the `@outer` loops are outermost."""
