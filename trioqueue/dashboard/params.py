"""Reads a request's query. Actions take their parameters there too."""

from typing import Any

from starlette.requests import Request

from trioqueue import InvalidJob


def text(request: Request, name: str) -> str | None:
    return request.query_params.get(name) or None


def required(request: Request, name: str) -> str:
    if (value := text(request, name)) is None:
        raise InvalidJob(f"the address lacks {name}=")
    return value


def number(request: Request, name: str) -> int | None:
    if (value := (text(request, name) or "").strip().removeprefix("#")) == "":
        return None
    if not value.isdecimal() or len(value) > 19:
        raise InvalidJob(f"{name} must be a whole number, in digits only")
    return int(value)


def filters(request: Request) -> dict[str, Any]:
    given = {name: text(request, name) for name in ("state", "queue", "kind", "key", "tag")}
    for name in "state", "queue", "kind":  # names hold no space, so one is a slip of the paste
        given[name] = (given[name] or "").strip()
    return {name: value for name, value in given.items() if value}


def subscription(request: Request) -> dict[str, str]:
    return {name: required(request, name) for name in ("topic", "subscription")}


def action(request: Request) -> str:
    if (name := required(request, "action")) not in ("retry", "cancel", "delete", "replay"):
        raise InvalidJob("action must be retry, cancel or delete, or replay for dead letters")
    return name
