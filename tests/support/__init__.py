"""Real parts for tests and benchmarks to run on. Nothing here imports pytest."""
