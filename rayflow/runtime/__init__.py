"""What runs inside a worker: one attempt at a task, a callback, or a trigger."""
