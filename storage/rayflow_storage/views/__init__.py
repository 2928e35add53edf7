"""Queries that only the pages need. What each costs is bounded by what a page shows, not by the installation's size."""
