"""What a view answers, and the templates that show it. All values are escaped."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import attrs
import jinja2
from starlette.requests import Request

from trioqueue import App, State, display

# By the `done` that an action puts in the query; nothing else of the query is repeated.
_NOTICES = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted", "replay": "Replayed"}


@attrs.frozen
class Page:
    template: str
    title: str
    values: Mapping[str, Any]
    status: int = 200


@attrs.frozen
class Redirect:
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


def render(page: Page, request: Request, **common: object) -> str:
    verb, count = _NOTICES.get(request.query_params.get("done", "")), request.query_params.get("n")
    notice = None
    if verb and count and count.isdecimal() and len(count) < 20:
        notice = f"{verb} {display.plural(int(count), 'job')}."
    return _templates.get_template(f"{page.template}.html").render(
        page.values, page=page, notice=notice, link=partial(link, request), **common
    )
