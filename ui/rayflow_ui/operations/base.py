"""What the operations' models share."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from rayflow.errors import BadInput
from rayflow_storage.listings.paging import COUNTED_AHEAD, Bounds, Page
from rayflow_ui.inputs import in_utc

MAX_PAGE = 1000
MAX_INT = 2**31 - 1

T = TypeVar("T")

Time = Annotated[datetime, AfterValidator(in_utc)]
Count = Annotated[int, Field(ge=0, le=MAX_INT)]
Id = Annotated[int, Field(ge=0, lt=2**63)]
MapIndex = Annotated[int, Field(ge=-1, le=MAX_INT)]
Note = Annotated[str, Field(max_length=1000)]
Pattern = Annotated[str, Field(max_length=1500, description="Anywhere, in any case. `%` and `_` are wildcards.")]
Some = Annotated[list[T], Field(max_length=1000)]
Mask = Annotated[tuple[str, ...], Field(max_length=20)]  # The fields that a PATCH sets.
Private = Annotated[T, Field(repr=False)]  # It may hold a secret, and stays out of the audit log.


class Model(BaseModel):
    # A command of the command line uses few of these, and should not wait for the rest to be built.
    model_config = ConfigDict(defer_build=True, validate_by_name=True)


class Input(Model):
    """A field that we do not know is refused, because to ignore it would be to do something else than was asked."""

    model_config = ConfigDict(extra="forbid")


class RawBody(Input):
    """A request's whole body, which the operation reads itself."""

    text: Private[str] = Field(max_length=2**20)


class Paging(Input):
    limit: Count = Field(default=50, description=f"No page has more than {MAX_PAGE} entries.")
    offset: Count = 0
    order_by: list[str] = Field(default=[], max_length=10, description="A leading `-` means descending.")

    @property
    def page(self) -> Page:
        return Page(min(self.limit, MAX_PAGE), self.offset, self.order_by)

    def bounds(self, *of: str) -> Bounds:
        """The filters on these times that were given."""
        return {name: value for name, value in self if value is not None and name.rpartition("_")[0] in of}

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        given: dict[str, Any] = {name: value for name, value in self if isinstance(value, datetime | float)}
        for low, start in given.items():
            what, _, how = low.rpartition("_")
            for high in (f"{what}_lte", f"{what}_lt") if how in ("gte", "gt") else ():
                if given.get(high, start) < start:
                    raise ValueError(f"{low} is after {high}")
        return self


class TimeFilter(Paging):
    logical_date_gte: Time | None = None
    logical_date_gt: Time | None = None
    logical_date_lte: Time | None = None
    logical_date_lt: Time | None = None
    run_after_gte: Time | None = None
    run_after_gt: Time | None = None
    run_after_lte: Time | None = None
    run_after_lt: Time | None = None
    start_date_gte: Time | None = None
    start_date_gt: Time | None = None
    start_date_lte: Time | None = None
    start_date_lt: Time | None = None
    end_date_gte: Time | None = None
    end_date_gt: Time | None = None
    end_date_lte: Time | None = None
    end_date_lt: Time | None = None
    updated_at_gte: Time | None = None
    updated_at_gt: Time | None = None
    updated_at_lte: Time | None = None
    updated_at_lt: Time | None = None
    duration_gte: FiniteFloat | None = None
    duration_gt: FiniteFloat | None = None
    duration_lte: FiniteFloat | None = None
    duration_lt: FiniteFloat | None = None


class Listed(Model):
    total_entries: int


class Imported(Model):
    created: list[str]
    updated: list[str]
    skipped: list[str] = []


class HugeList(Listed):
    total_entries_limit: int | None = Field(
        default=None, description=f"Set if counting stopped, which it does {COUNTED_AHEAD:,} entries past the offset."
    )


def counted(total: int, wanted: Paging) -> dict[str, Any]:
    """The fields of a `HugeList`."""
    return {"total_entries": total, "total_entries_limit": total if total == wanted.page.horizon else None}


def masked_by(mask: Collection[str], given: dict[str, Any]) -> dict[str, Any]:
    """What a PATCH sets: the fields that have a value or, given an `update_mask`, exactly those that it names."""
    if unknown := set(mask) - given.keys():
        raise BadInput(f"update_mask cannot name {min(unknown)!r}. Use: {', '.join(given)}.")
    return {name: given[name] for name in mask} or {name: value for name, value in given.items() if value is not None}


def seconds_between(start: datetime | None, end: datetime | None) -> float | None:
    return (end - start).total_seconds() if start and end else None


def chunks(items: Sequence[T], size: int) -> Iterator[tuple[T, ...]]:
    return (tuple(items[start : start + size]) for start in range(0, len(items), size))
