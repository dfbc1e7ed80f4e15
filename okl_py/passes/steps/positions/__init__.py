"""The step that gives each thread several positions of its tile."""
