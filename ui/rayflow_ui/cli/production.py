"""`rayflow scheduler` and `rayflow api-server`: the two halves of `rayflow standalone`, for a cluster."""

import click

from rayflow.errors import BadInput
from rayflow_ui.cli import serving


@click.command()
@serving.source_options
def scheduler(source: str, ref: str | None, subfolder: str | None) -> None:
    """Schedule the DAGs in SOURCE on the Ray cluster at RAYFLOW_RAY_ADDRESS. Run it on the head node.

    SOURCE is a folder, a git repository, or an fsspec URL such as s3://bucket/dags.
    """
    from rayflow.settings import load_settings
    from rayflow_ui.cli.supervising import schedule

    if not load_settings().ray_address:
        raise BadInput(
            "Set RAYFLOW_RAY_ADDRESS to the head node of a running Ray cluster, such as 127.0.0.1:6379. "
            "`rayflow standalone` starts a Ray of its own."
        )
    serving.adopt_source(source, ref)
    schedule(source=source, ref=ref, subfolder=subfolder)


@click.command()
@serving.listening_options
def api_server(host: str, port: int, proxies: list[str]) -> None:
    """Serve the API and the pages. Any number may run, on any host that reaches the database and the head node."""
    from rayflow_ui.server import serve_alone

    serve_alone(host, port, proxies)
