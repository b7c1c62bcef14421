"""A remembered traceback is the one that Python would print."""

import traceback

import pytest

from trioqueue.model.tracebacks import describe


def raised(function, *args):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        function(*args)
    return caught.value


def divide(a, b, c):
    return a / b + a / c


def explain(text):
    try:
        int(text)
    except ValueError as error:
        raise KeyError(text) from error


def test_errors_from_the_same_line_keep_their_own_message_and_place():
    errors = [raised(divide, *args) for args in [(1, 0, 1), (1, 1, 0), (1, "", 1), (1, 0, 1)]]
    for error in [*errors, raised(explain, "x"), ValueError("never raised")]:
        assert describe(error) == (
            traceback.format_exception_only(error)[0].strip(),
            "".join(traceback.format_exception(error)),
        )
