"""Benchmarks. `python -m benchmarks --help` lists the suites; docs/benchmarks.md has their figures."""
