"""Loads the `.sql` files, and fills in a schema's name and this release's function names."""

import functools
import hashlib
import re
from collections.abc import Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable

# The functions and views that users' own SQL calls, which therefore get no suffix.
PUBLIC_NAMES = frozenset({"insert_job", "jobs"})

_QUERY_NAME = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^ *--.*\n", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_QUALIFIED_NAME = re.compile(r"\{schema\}\.(\w+)")
_DEFINITION = re.compile(r"^create (?:function|type|view) \{schema\}\.(\w+)", re.MULTILINE)


def _read(folder: str) -> dict[str, str]:
    """By the stem of each file's name, in order."""
    entries: list[Traversable] = list((files(__package__) / folder).iterdir())
    return {
        entry.name.removesuffix(".sql"): entry.read_text("utf-8")
        for entry in sorted(entries, key=lambda entry: entry.name)
    }


def _without_comments(text: str) -> str:
    return _COMMENT_LINE.sub("", text).strip()


@functools.cache
def _queries() -> dict[str, str]:
    _, *parts = _QUERY_NAME.split("\n".join(_read("queries").values()))
    return dict(zip(parts[::2], map(_without_comments, parts[1::2]), strict=True))


def _include(template: str) -> str:
    """`{name}` stands for a query's text; anything else in braces is left as it is."""
    queries = _queries()
    return _PLACEHOLDER.sub(
        lambda match: _include(queries[match[1]]) if match[1] in queries else match[0], template
    )


@functools.cache
def migrations() -> Mapping[int, str]:
    """By version. They take in no query's text, so editing a query cannot change them."""
    return {int(name): _without_comments(text) for name, text in _read("migrations").items()}


def latest_version() -> int:
    return max(migrations())


@functools.cache
def functions() -> str:
    """The definitions of this release's functions, with their types and views."""
    return _include(_without_comments("\n".join(_read("functions").values())))


@functools.cache
def _suffix() -> str:
    """Follows from the text, so a change to any function makes a new set by itself."""
    return hashlib.sha256(functions().encode()).hexdigest()[:8]


@functools.cache
def installed_names() -> Mapping[str, str]:
    """From each name that `functions` defines to the name that it has in a database."""
    names = _DEFINITION.findall(functions())
    return {name: name if name in PUBLIC_NAMES else f"{name}_{_suffix()}" for name in names}


class Sql(dict[str, str]):
    """The named queries of one schema, whose name the settings have checked."""

    def __init__(self, schema: str) -> None:
        self.schema = schema
        # A schema's name can fill all 63 bytes of a channel's name.
        self.channel = "trioqueue_" + hashlib.sha256(schema.encode()).hexdigest()[:16]

    def __missing__(self, name: str) -> str:
        query = self[name] = self.fill(_queries()[name])
        return query

    def as_json(self, name: str) -> str:
        """The name of a query that gives each of this one's rows as the text of a JSON object."""
        if (wrapped := f"{name} as json") not in self:
            self[wrapped] = f"select to_json(answer)::text from ({self[name]}) as answer"
        return wrapped

    def fill(self, template: str) -> str:
        """Gives `{schema}.name` the suffix, if it is one of this release's functions."""
        names = installed_names()
        text = _QUALIFIED_NAME.sub(
            lambda match: f"{{schema}}.{names.get(match[1], match[1])}", _include(template)
        )
        values = {"schema": f'"{self.schema}"', "channel": self.channel, "suffix": _suffix()}
        return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)
