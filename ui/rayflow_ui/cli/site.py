"""`rayflow site`."""

from contextlib import closing
from pathlib import Path

import click

from rayflow.errors import BadInput, Conflict, Unavailable
from rayflow.settings import load_settings
from rayflow_storage import schema, sites
from rayflow_storage.database import Database
from rayflow_storage.sites import Role
from rayflow_ui.cli import options
from rayflow_ui.cli.output import Row, end_as, note, shows
from rayflow_ui.standby import following, promotion
from rayflow_ui.standby.pair import Pair


@click.group()
def site() -> None:
    """Promote a standby site, or make this one the standby.

    These commands open the databases, so they run on a machine that has the site's settings.
    """


def _pair() -> Pair:
    return click.get_current_context().with_resource(closing(Pair(load_settings())))


@site.command()
@shows()
def status() -> Row:
    """Show each site's role, and how far the standby is behind. Exits with 1 if there is a problem."""
    pair = _pair()
    here, there, problems, lag = pair.here(), None, [], None
    try:
        there = pair.there()
    except Unavailable as error:
        problems.append(str(error))
    if here.role is not Role.STANDBY and here.refusal:
        problems.append(here.refusal)
    elif there and {here.role, there.role} != {Role.ACTIVE, Role.STANDBY}:
        problems.append(f"One site should be active and one the standby, but they are {here.role} and {there.role}.")
    if here.role is Role.STANDBY and here.record:
        problems += pair.lacks(here.record) + promotion.unseen(here.record)
    # The active site writes the time every second, so the copy's age holds even when replication is broken.
    source, copy = (there, here) if here.role is Role.STANDBY else (here, there)
    if copy and copy.role is Role.STANDBY and copy.record:
        latest = source.record.vouched_at if source and source.record else copy.now
        lag = max(0.0, (latest - copy.record.vouched_at).total_seconds())
        if lag > sites.PERMIT.total_seconds():
            problems.append(f"The standby is {lag:.0f} s behind.")
    end_as(not problems)
    return {
        "site": pair.name,
        "role": here.role.value,
        "other_role": there.role.value if there else "unreachable",
        "term": here.record and here.record.term,
        "lag_seconds": lag,
        "problems": problems,
    }


@site.command()
@click.option("--force", is_flag=True, help="Despite what `status` finds. Make sure that the other site is down.")
@options.yes
def promote(force: bool, yes: bool) -> None:
    """Make this site the active one, after the other has failed.

    What was not replicated is lost, and so are the tries that were running. If it is interrupted, run it again.
    """
    if not promotion.is_active(pair := _pair()):
        record = promotion.check(pair, force=force)
        question = f"Take over, and lose what the other site has done since about {record.vouched_at:%F %T} UTC?"
        options.confirm(question, yes, asks_scripts=False)
        promotion.promote(pair, record, note)
    note(f"Site {pair.name!r} is active.")


@site.command()
@click.option("--wait", type=click.FloatRange(0), default=600, show_default=True, help="Seconds for running tasks.")
def switch_over(wait: float) -> None:
    """Make this site the active one while both are well, and lose nothing.

    The other site starts no more tasks, and is fenced once those that run have ended.
    """
    if not promotion.is_active(pair := _pair()):
        promotion.switch_over(pair, promotion.check(pair, is_planned=True), wait, note)
    note(f"Site {pair.name!r} is active.")


@site.command()
@click.argument("data_folder", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
def follow(data_folder: Path) -> None:
    """Make this site the standby, by filling PostgreSQL's DATA_FOLDER with a replica of the active site's.

    Stop this site's PostgreSQL before, and start it afterwards. What the folder held is kept beside it.
    """
    try:
        kept = following.follow(_pair(), data_folder)
    except OSError as error:
        raise BadInput(f"Cannot replace {data_folder}: {error}") from None
    note(f"{data_folder} is a replica. Start PostgreSQL on it." + (f" The former data is in {kept}." if kept else ""))


@site.command()
@options.yes
def go_alone(yes: bool) -> None:
    """Let the active site go on although it cannot see its standby, which then must not be promoted.

    It lasts until the standby is seen again or, if the setting `site` has been removed, for good.
    """
    settings = load_settings()
    with closing(Database(settings.database_url.get_secret_value())) as database:
        if database.is_sqlite:
            raise BadInput("There is no second site.")
        schema.prepare(database)
        with database.read() as connection:
            here = sites.read(connection)
        if here.role in (Role.STANDBY, Role.FENCED) or (here.role is Role.PROMOTING and settings.site):
            raise Conflict(str(here.refusal))
        options.confirm("If the standby has been promoted, both sites will run every DAG. Go on?", yes)
        with database.write() as connection:
            (sites.forget_standby if settings.site else sites.dissolve)(connection)
    note("This site goes on alone.")
