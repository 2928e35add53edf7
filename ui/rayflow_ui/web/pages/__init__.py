"""What each page asks of the operations."""
