"""What DAG files are written with. The public names are listed in `rayflow.names`."""
