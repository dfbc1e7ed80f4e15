"""What a program means: its names and types, and the facts that passes rely on."""
