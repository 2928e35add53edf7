"""One large installation, measured in phases: `python -m benchmarks.scale`."""
