"""From source text to what users and the runtime are given."""
