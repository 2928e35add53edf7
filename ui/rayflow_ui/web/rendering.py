"""Templates, and the frame around every page."""

import json
import re
from functools import cache
from http import HTTPStatus
from importlib.resources import files
from zipfile import ZipFile

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from rayflow.documents import SENT_ENDING
from rayflow.errors import RayflowError
from rayflow_storage.views.progress import STATES
from rayflow_ui.site import status_of
from rayflow_ui.web import formats, prose
from rayflow_ui.web.visit import Page, Visit, link


@cache
def _icons() -> ZipFile:
    # lucide's own function reads the index of its 1,700 icons again for each.
    return ZipFile(files("lucide").joinpath("lucide.zip").open("rb"))


@cache
def _shapes(name: str) -> Markup:
    return Markup(re.sub(r"</?svg[^>]*>|\n *(?=<)", "", _icons().read(f"{name}.svg").decode()))


@cache
def _icon(name: str) -> Markup:
    return Markup('<svg class="icon" viewBox="0 0 24 24" aria-hidden="true">{}</svg>').format(_shapes(name))


_TEMPLATES = Environment(
    loader=PackageLoader("rayflow_ui.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= formats.FILTERS | {
    "markdown": prose.markdown,
    "pretty": lambda value: value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False),
}
_TEMPLATES.tests["pipeline"] = lambda dag: dag.relative_fileloc.endswith(SENT_ENDING)
_TEMPLATES.globals |= {"link": link, "icon": _icon, "shapes": _shapes, "STATES": STATES, "LOOKS": formats.LOOKS}


def draw(page: Page, visit: Visit | None) -> str:
    """What goes into `<main>`."""
    return _TEMPLATES.get_template(page.template).render(page.context, visit=visit, title=page.title)


def respond(request: Request, page: Page, status: int = 200, *, is_live: bool = False) -> HTMLResponse:
    visit, theme = getattr(request.state, "visit", None), request.cookies.get("rayflow_theme")
    whole = _TEMPLATES.get_template("shell.html").render(
        content=Markup(draw(page, visit)), title=page.title, visit=visit, theme=theme, is_live=is_live
    )
    return HTMLResponse(whole, status)


async def error_page(request: Request, error: RayflowError | HTTPException) -> HTMLResponse:
    status = error.status_code if isinstance(error, HTTPException) else status_of(error)
    message = str(error) if isinstance(error, RayflowError) else "There is no such page." * (status == 404)
    return respond(request, Page("error.html", HTTPStatus(status).phrase, status=status, message=message), status)
