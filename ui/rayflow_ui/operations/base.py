"""What the operations' models share."""

import hashlib
import os
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from rayflow_storage.listings.paging import Page
from rayflow_ui.inputs import in_utc

MAX_PAGE = 1000
MAX_INT = 2**31 - 1

Time = Annotated[datetime, AfterValidator(in_utc)]
Count = Annotated[int, Field(ge=0, le=MAX_INT)]
Id = Annotated[int, Field(ge=0, lt=2**63)]
MapIndex = Annotated[int, Field(ge=-1, le=MAX_INT)]


class Input(BaseModel):
    """A field that we do not know is refused, because to ignore it would be to do something else than was asked."""

    model_config = ConfigDict(extra="forbid")


class Paging(Input):
    limit: Count = Field(default=50, description=f"No page has more than {MAX_PAGE} entries.")
    offset: Count = 0
    order_by: list[str] = Field(default=[], max_length=10)

    @property
    def page(self) -> Page:
        return Page(min(self.limit, MAX_PAGE), self.offset, self.order_by)


def seconds_between(start: datetime | None, end: datetime | None) -> float | None:
    return (end - start).total_seconds() if start and end else None


def file_token(origin: str, file: str) -> str:
    return hashlib.sha256(os.path.join(origin, file).encode()).hexdigest()
