"""The Check mode's probes, which are calls that judge an access while the kernel runs."""
