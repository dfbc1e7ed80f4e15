"""From source text to a binary, through the cache."""
