"""DAGs that are documents."""
