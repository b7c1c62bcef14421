"""What a view answers, and the templates that show it. All values are escaped."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import attrs
import jinja2
from starlette.requests import Request

from trioqueue import App, State, bulk, display

# By the `done` that an action puts in the query; nothing else of the query is repeated.
_NOTICES = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted", "replay": "Replayed"}


@attrs.frozen
class Page:
    """A view's answer that is shown: a template, and the values for it."""

    template: str
    title: str
    values: Mapping[str, Any]
    status: int = 200


@attrs.frozen
class Redirect:
    """A view's answer that sends the browser to another of the dashboard's pages."""

    path: str
    query: Mapping[str, object] = attrs.Factory(dict)


View = Callable[[App, Request], Awaitable[Page | Redirect]]

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(display=display, State=State)


def link(request: Request, path: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return quote(request.scope.get("root_path", "") + path) + (f"?{given}" if given else "")


def notice_query(action: str, report: bulk.Report) -> dict[str, Any]:
    """What makes the next page tell of `report`."""
    left = {reason.name.lower(): count for reason, count in report.left.items() if count}
    return {"done": action, "n": report.changed} | left


def _notice(request: Request) -> str | None:
    query = request.query_params
    numbers = {name: int(n) for name, n in query.items() if n.isdecimal() and len(n) < 20}
    if (done := _NOTICES.get(query.get("done", ""))) is None or "n" not in numbers:
        return None
    left = Counter({reason: numbers.get(reason.name.lower(), 0) for reason in bulk.Reason})
    return bulk.Report(numbers["n"], left).sentences(done)


def render(page: Page, request: Request, **common: object) -> str:
    return _templates.get_template(f"{page.template}.html").render(
        page.values, page=page, notice=_notice(request), link=partial(link, request), **common
    )
