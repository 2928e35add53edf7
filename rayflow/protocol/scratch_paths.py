"""How a value that is kept only in memory is named."""


def path_for(run_key: int, task_id: str, name: str) -> str:
    return f"scratch/{run_key}/{task_id}/{name}"


def origin(path: str) -> tuple[int, str] | None:
    """The key of the run and the id of the task that made a scratch value. None for any other value."""
    match path.split("/"):
        case ["scratch", run_key, task_id, _] if run_key.isdecimal():
            return int(run_key), task_id
    return None
