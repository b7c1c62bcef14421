"""A change to many jobs that someone is asked about first."""

from typing import Any

from trioqueue import App
from trioqueue.model.filters import parse_states


async def selected(app: App, action: str, filters: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    """How many jobs `action` would take, and filters that leave out any inserted after that."""
    newest = await app.jobs.list(limit=1, newest_first=True)
    selection: dict[str, Any] = {"up_to": newest[0].id if newest else 0} | filters
    if action == "cancel":
        states = parse_states(filters.get("state"))
        selection["state"] = [state for state in states if not state.is_final]
    return await app.jobs.count(**selection), selection
