"""What the steps share that give one thread or one block several iterations of a nest."""
