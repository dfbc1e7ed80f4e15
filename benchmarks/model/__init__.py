"""The timings behind the cost model, the program that collects them, and the one that fits the model to them."""
