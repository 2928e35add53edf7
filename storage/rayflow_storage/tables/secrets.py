"""Variables and connections."""
