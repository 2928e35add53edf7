"""The operations of `Api`, a class for each subject."""
