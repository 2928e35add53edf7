"""Templates, and the filters that they share."""

from datetime import datetime
from http import HTTPStatus
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from rayflow.errors import RayflowError
from rayflow_ui.site import site_of, status_of


def _moment(when: datetime | None) -> str:
    return f"{when:%Y-%m-%d %H:%M:%S}" if when else ""


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    return f"{minutes} min {whole_seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _link(dag_id: str, run_id: str | None = None) -> str:
    return f"/dags/{quote(dag_id, safe='')}" + (f"/runs/{quote(run_id, safe='')}" if run_id else "")


_TEMPLATES = Environment(
    loader=PackageLoader("rayflow_ui.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {"moment": _moment, "duration": _duration, "thousands": "{:,}".format}
_TEMPLATES.globals["link"] = _link


def render(request: Request, template: str, status: int = 200, **context: object) -> HTMLResponse:
    def with_query(**changes: object) -> str:
        return "?" + urlencode({name: value for name, value in {**request.query_params, **changes}.items() if value})

    user = getattr(request.state, "caller", None)
    context["has_provider"] = site_of(request).backend.settings.oidc is not None
    return HTMLResponse(_TEMPLATES.get_template(template).render(context, user=user, with_query=with_query), status)


async def error_page(request: Request, error: RayflowError | HTTPException) -> HTMLResponse:
    status, message = (
        (error.status_code, error.detail) if isinstance(error, HTTPException) else (status_of(error), error)
    )
    return render(request, "error.html", status, title=HTTPStatus(status).phrase, message=message)
