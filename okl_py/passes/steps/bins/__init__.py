"""The step that gives each block bins of its own, for updates that are scattered over a short array."""
