"""Breaks a small cluster under load, and checks the database against what the tasks themselves wrote down."""
