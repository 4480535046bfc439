"""Benchmarks against peers and targets. `python -m benchmarks --help` lists the areas."""
