"""The Check mode, which runs a kernel on the CPU and reports its races and its bad accesses."""
