"""`okl.tune`: measures a kernel under many defines and properties, and finds the fastest build that is still right."""
