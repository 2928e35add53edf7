"""Which site may schedule."""
