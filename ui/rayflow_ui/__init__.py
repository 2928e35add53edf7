"""What people and programs touch: the REST API, the pages and the command line."""
