"""Variables and connections as data: what is valid, what may be shown, their files, and where they come from."""
