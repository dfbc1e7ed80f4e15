"""One printer of C, and what it asks of a dialect."""
