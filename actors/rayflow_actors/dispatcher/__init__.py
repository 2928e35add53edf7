"""The dispatcher turns the shards' demand into workers.

It submits the remote functions, and so owns them. Ray ends a task whose owner dies, which is why this actor has no
database and runs no user code: little can go wrong in it. All that it knows, shards tell it again when they connect.
"""
