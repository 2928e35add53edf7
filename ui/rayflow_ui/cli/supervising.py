"""`rayflow standalone`. This process only keeps three others alive, so it imports next to nothing."""

import os
import signal
import time
from contextlib import ExitStack, suppress

import click

from rayflow_actors.children import Child, configure_logging
from rayflow_ui.cli import standing_by
from rayflow_ui.cli.interrupts import Interrupts
from rayflow_ui.listening import PARSER_DOWN, PARSER_UP, listen

_RETENTION_INTERVAL = 3600


def supervise(host: str, port: int, **source: str | None) -> None:
    configure_logging()
    with listen(host, port) as probe:  # Before anything is started for nothing.
        port = probe.getsockname()[1]
    Interrupts()
    with suppress(KeyboardInterrupt), ExitStack() as stack:

        def start(module: str, **arguments: object) -> Child:
            child = Child(module, **arguments)
            stack.callback(child.stop)
            return child

        standing_by.wait_for_turn()
        standing_by.keep_watch()
        engine = start("rayflow_actors.engine", on_demand=False)
        web = start("rayflow_ui.server", host=host, port=port)
        # A second engine is refused, and only the first one's parser may change what DAGs there are.
        engine.wait_until_ready()
        parser = start("rayflow_actors.parser", **source)
        web.wait_until_ready()
        parser.wait_until_ready()
        _tell(web, PARSER_UP)
        click.echo(f"Rayflow is ready. Log in as admin at http://{f'[{host}]' if ':' in host else host}:{port}/")
        _keep_alive(engine, web, parser, start("rayflow_ui.cli.retention"))


def _keep_alive(engine: Child, web: Child, parser: Child, retention: Child) -> None:
    delay, retained_at = 0.0, time.monotonic()
    while True:
        time.sleep(0.2 + delay)
        if retention.exit_code() is not None and time.monotonic() > retained_at + _RETENTION_INTERVAL:
            retention.stop()
            retention.start()
            retained_at = time.monotonic()
        dead = [child for child in (web, engine, parser) if child.exit_code() is not None]
        if parser in dead:
            _tell(web, PARSER_DOWN)
        revived = [child.revive() for child in dead]
        if dead and parser.exit_code() is None:
            _tell(web, PARSER_UP)
        delay = 0 if all(revived) else min(2 * delay + 0.5, 10)


def _tell(web: Child, news: signal.Signals) -> None:
    if web.exit_code() is None:
        os.kill(web.pid, news)
