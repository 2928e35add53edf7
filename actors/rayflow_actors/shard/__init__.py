"""A scheduler shard: the only writer of the runs in its partitions.

It works in turns. Requests and timers change its memory and add to a batch; `Scheduler.take_turn` draws the
consequences; one fenced transaction commits the batch; and only then does anything leave the process. If a commit
fails, the shard forgets everything and loads it again, so its memory is never trusted beyond the database.
"""
