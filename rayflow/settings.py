"""Settings: `RAYFLOW_*` variables, then `./rayflow.toml`, then `rayflow.toml` in the home folder."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from rayflow.errors import BadInput
from rayflow.rules.lanes import MAX_PRIORITY
from rayflow.rules.mapping import MAX_MAP_LENGTH
from rayflow.rules.partitions import PARTITIONS
from rayflow.settings_files import read_files
from rayflow.sizes import parse_bytes

RETENTION_INTERVAL = 3600  # Seconds between two times that `retention_days` is applied.

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Priority = Annotated[int, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY)]


def _whole_or_share(gpus: float) -> float:
    if gpus > 1 and gpus % 1:
        raise ValueError("must be a whole number, or a share of one GPU")
    return gpus


class Queue(BaseModel):
    """What each task of a queue holds while it runs."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # Most tasks wait for other systems, so eight share a core. The memory is about that of an idle worker: it keeps
    # a node with many cores from starting more processes than it can hold.
    num_cpus: Amount = 0.125
    num_gpus: Annotated[Amount, AfterValidator(_whole_or_share)] = 0
    memory: Annotated[int, BeforeValidator(parse_bytes)] = 100 * 2**20
    accelerator_type: str | None = None
    resources: dict[str, Amount] = {}
    runtime_env: dict[str, JsonValue] | None = None
    isolated: bool = False
    max_running: Annotated[int, Field(ge=0)] | None = None
    priority: Priority = 0


class Oidc(BaseModel):
    """Logging in through an OpenID Connect provider."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    issuer: str
    client_id: str
    client_secret: SecretStr
    scopes: str = "openid profile email"
    groups_claim: str = "groups"
    roles: dict[str, Literal["viewer", "user", "operator", "admin"]] = {}  # By group.
    teams: dict[str, str] = {}  # By group.
    default_role: Literal["viewer", "user"] | None = None  # Unset, whoever is in none of the groups is refused.


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RAYFLOW_", env_ignore_empty=True, extra="forbid", frozen=True)

    home: Path = Path("~/.rayflow")
    database_url: SecretStr = SecretStr("")  # By default, SQLite in the home folder.
    storage_url: str = ""  # By default, a folder in the home folder.
    ray_address: str | None = None  # By default, Rayflow starts a Ray of its own.
    shards: Annotated[int, Field(ge=1, le=PARTITIONS)] = 2
    admin_password: SecretStr | None = None
    api_url: str | None = None
    api_token: SecretStr | None = None
    fernet_key: SecretStr | None = None  # Several, with commas between: the first encrypts. By default, a file's.
    public_url: str | None = None  # Where browsers reach the pages, if that is through a proxy.
    oidc: Oidc | None = None
    site: Annotated[str, Field(pattern=r"^[\w.-]{1,63}$")] | None = None  # This one's name, where there are two.
    other_database_url: SecretStr | None = None  # The other site's.

    queues: dict[str, Queue] = {}
    pools: dict[str, Annotated[int, Field(ge=-1)]] = {}  # Slots by name; -1 is no limit.
    team_priorities: dict[str, Priority] = {}
    warm_idle: Annotated[Amount, Field(le=10**8)] = 300  # Seconds for which a warm worker waits for its next task.
    # What Rayflow's own Ray offers, where it should not go by what it finds on the machine.
    num_cpus: Annotated[int, Field(ge=1)] | None = None
    num_gpus: Annotated[int, Field(ge=0)] | None = None
    resources: dict[str, Amount] = {}

    max_map_length: Annotated[int, Field(ge=1)] = MAX_MAP_LENGTH
    parse_timeout: Annotated[float, Field(gt=0)] = 30
    source_poll_interval: Annotated[float, Field(gt=0)] = 10  # For a git repository or an fsspec URL.
    retention_days: Annotated[float, Field(gt=0)] | None = None  # By default, runs are kept for ever.
    stop_grace: Amount = 10
    callback_timeout: Annotated[float, Field(gt=0, le=10**9)] = 600
    # Only for DAGs with a schedule: no other can start by itself.
    dags_are_paused_at_creation: bool = True

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings  # `load_settings` passes the files' content as arguments.


def load_settings() -> Settings:
    """Read the settings, with every path absolute and every default filled in."""
    home, from_files = read_files()
    try:
        settings = Settings(**from_files)
    except ValidationError as error:
        raise BadInput("; ".join(_explain(problem) for problem in error.errors())) from None
    except ValueError as error:
        raise BadInput(f"Bad setting in the environment: {error}") from None
    if settings.other_database_url and not settings.site:
        raise BadInput("The setting other_database_url needs the setting site, which is this site's name.")
    storage = settings.storage_url or str(home / "storage")
    return settings.model_copy(
        update={
            "home": home,
            "database_url": settings.database_url or SecretStr(f"sqlite:///{home / 'rayflow.db'}"),
            "storage_url": storage if "://" in storage else str(Path(storage).expanduser().absolute()),
            "queues": {"default": Queue()} | settings.queues,
        }
    )


def _explain(problem: Any) -> str:
    place = [str(part) for part in problem["loc"]]
    if problem["type"] != "extra_forbidden":
        return f"Bad setting {'.'.join(place)}: {problem['msg'].removeprefix('Value error, ')}"
    known = (Settings if len(place) == 1 else Oidc if place[0] == "oidc" else Queue).model_fields
    hint = "".join(f" (did you mean {name}?)" for name in difflib.get_close_matches(place[-1], known, n=1))
    return f"Unknown setting {'.'.join(place)} in rayflow.toml{hint}"
