"""Rewrites the ways that people spell a cron string into the one that cronsim reads.

A string that cronsim already reads is left as it is, because a schedule whose text changes counts
as a new one. An invalid string is left too, for cronsim to refuse.
"""

import re

import attrs

_NICKNAMES = {
    "@MINUTELY": "* * * * *",
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_RANGE = re.compile(r"(\w+)-(\w+)(?:/([0-9]+))?", re.ASCII)


@attrs.frozen
class _Field:
    """One field of a cron string: its values in order, and their names in English."""

    values: range
    names: tuple[str, ...] = ()

    def standard(self, text: str) -> str:
        text = re.sub(r"[A-Z]{4,}", lambda word: self._abbreviate(word[0]), text)
        return ",".join(map(self._term, text.split(",")))

    def _abbreviate(self, word: str) -> str:
        return word[:3] if any(name.startswith(word) for name in self.names) else word

    def _number(self, word: str) -> int | None:
        numbers = {name[:3]: value for name, value in zip(self.names, self.values, strict=False)}
        number = int(word) if word.isascii() and word.isdecimal() else numbers.get(word)
        is_sunday = self is _WEEKDAY and number == 7
        return number if is_sunday or number in self.values else None

    def _term(self, term: str) -> str:
        if term == "?" or term.startswith(("?/", "/")):
            return "*" + term.removeprefix("?")
        if self is _WEEKDAY and (last := re.fullmatch(r"([A-Z]{3})#?L|([0-7])#L", term)):
            day = self._number(last[1] or last[2])
            return term if day is None else f"{day}L"
        if not (match := _RANGE.fullmatch(term)):
            return term
        first, end, step = self._number(match[1]), self._number(match[2]), int(match[3] or 1)
        if first is None or end is None or first <= end or step == 0:
            return term
        if self is _WEEKDAY and (first, end) == (7, 0):
            return "0"
        wrapped = [*range(first, self.values.stop), *range(self.values.start, end + 1)]
        return ",".join(map(str, wrapped[::step]))


_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_DAYS = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"
_WEEKDAY = _Field(range(7), tuple(_DAYS.split()))
_FIELDS = [
    *(_Field(values) for values in (range(60), range(60), range(24), range(1, 32))),
    _Field(range(1, 13), tuple(_MONTHS.split())),
    _WEEKDAY,
]


def standard_cron(text: str) -> str:
    words = re.sub(r",\s+", ",", text.upper()).split()
    if len(words) == 7 and words[-1] in ("*", "?"):  # Quartz's year
        words.pop()
    if len(words) not in (5, 6):
        return _NICKNAMES.get(" ".join(words), " ".join(words))
    fields = _FIELDS[-len(words) :]
    return " ".join(field.standard(word) for field, word in zip(fields, words, strict=True))
