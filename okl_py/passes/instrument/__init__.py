"""The Check mode's probes."""
