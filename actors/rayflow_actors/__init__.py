"""Everything that knows Ray: the control actors, the remote function, and the process that keeps them running."""
