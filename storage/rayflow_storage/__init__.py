"""What Rayflow keeps: tables and queries by subject, and files on fsspec."""
