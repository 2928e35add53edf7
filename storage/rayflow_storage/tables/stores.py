"""State that tasks keep between tries, and that assets keep between runs."""
