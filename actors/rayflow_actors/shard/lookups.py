"""What running code reads and sets beside its run: variables, connections and stored state."""

from collections.abc import Callable
from typing import Any

from rayflow_actors.shard.desk import Desk
from rayflow_actors.shard.live import Caller


def answerers(desk: Desk) -> dict[type, Callable[[Any, Caller], object]]:
    return {}
