"""Loads the `.sql` files and fills in a schema's name."""

import functools
import hashlib
import re
from importlib.resources import files
from importlib.resources.abc import Traversable

_QUERY_NAME = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^--.*\n", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")


def _entries(folder: Traversable) -> list[Traversable]:
    return sorted(folder.iterdir(), key=lambda entry: entry.name)


def _read_all(folder: Traversable) -> str:
    return "\n".join(entry.read_text("utf-8") for entry in _entries(folder))


@functools.cache
def _queries() -> dict[str, str]:
    _, *parts = _QUERY_NAME.split(_read_all(files(__package__) / "queries"))
    return {
        name: _COMMENT_LINE.sub("", text).strip()
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


@functools.cache
def _migrations() -> dict[int, str]:
    folders = _entries(files(__package__) / "migrations")
    return {int(folder.name): _read_all(folder) for folder in folders}


class Sql(dict[str, str]):
    """The named queries of one schema, whose name the settings have checked."""

    def __init__(self, schema: str) -> None:
        self.schema = schema
        # A schema's name can fill all 63 bytes of a channel's name.
        self.channel = "trioqueue_" + hashlib.sha256(schema.encode()).hexdigest()[:16]
        self.update(schema=f'"{schema}"', channel=self.channel)

    def __missing__(self, name: str) -> str:
        query = self[name] = self._fill(_queries()[name])
        return query

    @property
    def latest_version(self) -> int:
        return max(_migrations())

    def migration(self, version: int) -> str:
        record = self["record_version"].replace("{version}", str(version))
        return f"{self._fill(_migrations()[version])}\n{record};\n"

    def _fill(self, template: str) -> str:
        """`{name}` stands for a query's text; anything else in braces is an array."""

        def replace(match: re.Match[str]) -> str:
            return self[match[1]] if match[1] in self or match[1] in _queries() else match[0]

        return _PLACEHOLDER.sub(replace, template)
