"""`rayflow standalone` and `rayflow scheduler`. This process only keeps others alive, so it imports little and late."""

import logging
import secrets
import time
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

import click

from rayflow_actors.children import Child, configure_logging
from rayflow_actors.parser import pulse
from rayflow_ui.cli import standing_by
from rayflow_ui.interrupts import Interrupts
from rayflow_ui.listening import listen, url_of

if TYPE_CHECKING:
    from rayflow_ui.presence import Presence

log = logging.getLogger(__name__)


def supervise(host: str, port: int, proxies: list[str], **source: str | None) -> None:
    with listen(host, port) as probe:  # Before anything is started for nothing.
        port = probe.getsockname()[1]
    with suppress(KeyboardInterrupt), _Supervisor() as supervisor:
        standing_by.wait_for_turn()
        standing_by.keep_watch()
        engine = supervisor.start("rayflow_actors.engine", on_demand=False)
        web = supervisor.start("rayflow_ui.server", host=host, port=port, proxies=proxies, scheduler=supervisor.id)
        news = f"Rayflow is ready. Log in as admin at {url_of(host, port)}/"
        supervisor.run(engine, [web], supervisor.presence(), source, news)


def schedule(**source: str | None) -> None:
    with suppress(KeyboardInterrupt), _Supervisor() as supervisor:
        standing_by.wait_for_turn()
        standing_by.keep_watch()
        presence = supervisor.presence()
        presence.join()
        engine = supervisor.start("rayflow_actors.engine", on_demand=False, stays=True)
        supervisor.run(engine, [], presence, source, "The scheduler is ready.")


class _Supervisor(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        configure_logging()
        Interrupts()
        self.id = secrets.token_hex(8)
        self._parser_is_up = False

    def start(self, module: str, **arguments: object) -> Child:
        child = Child(module, **arguments)
        self.callback(child.stop)
        return child

    def presence(self) -> "Presence":
        """Through it, the health check of any server sees how the parser is."""
        from rayflow.settings import load_settings
        from rayflow_storage.processes import Process
        from rayflow_ui.presence import Presence

        settings = load_settings()

        def problem() -> str | None:
            if not self._parser_is_up:
                return pulse.ABSENT
            return pulse.STALLED if pulse.has_stalled(settings.home) else None

        return self.enter_context(closing(Presence(settings, Process(self.id, "scheduler"), problem)))

    def run(
        self, engine: Child, others: list[Child], presence: "Presence", source: dict[str, str | None], news: str
    ) -> None:
        """Until it is interrupted, or `rayflow stop` has ended the engine."""
        from rayflow.settings import RETENTION_INTERVAL

        # A second engine is refused, and only the first one's parser may change what DAGs there are.
        engine.wait_until_ready()
        parser = self.start("rayflow_actors.parser", **source)
        for child in (*others, parser):
            child.wait_until_ready()
        self._parser_is_up = True
        presence.renew()
        click.echo(news)
        retention = self.start("rayflow_ui.cli.retention")
        delay, retained_at = 0.0, time.monotonic()
        while True:
            time.sleep(0.2 + delay)
            if retention.exit_code() is not None and time.monotonic() > retained_at + RETENTION_INTERVAL:
                retention.stop()
                retention.start()
                retained_at = time.monotonic()
            dead = [child for child in (*others, engine, parser) if child.exit_code() is not None]
            if engine.exit_code() == 0:
                return log.info("Rayflow was told to stop.")
            if parser in dead:
                self._parser_is_up = False
            revived = [child for child in dead if child.revive()]
            if parser in revived:
                self._parser_is_up = True
            delay = 0 if revived == dead else min(2 * delay + 0.5, 10)
