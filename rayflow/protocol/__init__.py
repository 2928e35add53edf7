"""What passes between the engine and the processes that run users' code.

These are msgspec structs, not pydantic models: several cross a socket for every task, and workers start faster without
pydantic. A `bytes` field that holds users' data is opaque to the engine, which never unpickles it.
"""
