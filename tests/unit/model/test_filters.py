import pytest

from trioqueue import InvalidJob, State
from trioqueue.model.filters import Selection, check_bulk_filters, check_filters, parse_states


@pytest.mark.parametrize(
    ("wanted", "states"),
    [
        (None, set(State)),
        (State.RUNNING, {"running"}),
        (" Running ", {"running"}),
        (["pending", State.DISCARDED], {"pending", "discarded"}),
        ([], set()),
    ],
)
def test_states_are_given_alone_or_as_a_list(wanted, states):
    assert parse_states(wanted) == states


def test_filters_take_the_form_that_is_stored():
    assert check_filters({"key": 7, "ids": iter([3, 1, 3]), "queue": "welcome@signups"}) == (
        Selection(key="7", ids=(1, 3), queue="welcome@signups")
    )


def test_none_matches_anything_and_an_empty_list_of_ids_nothing():
    assert check_filters({"ids": None, "state": None}) == Selection()
    assert check_filters({"ids": []}).ids == ()


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"state": "canceled"}, "did you mean 'cancelled'"),
        ({"tags": "a"}, "did you mean 'tag'"),
        ({"ids": "12"}, "ids must be a list"),
        ({"ids": 12}, "ids must be a list"),
        ({"ids": [True]}, "each of ids"),
        ({"queue": ""}, "queue must be a string"),
        ({"kind": "a\0"}, "kind holds NUL"),
        ({"up_to": 2**63}, "up_to must be a whole number"),
    ],
)
def test_a_wrong_filter_is_named(filters, message):
    with pytest.raises(InvalidJob, match=message):
        check_filters(filters)


@pytest.mark.parametrize(
    ("filters", "everything"), [({}, False), ({}, "yes"), ({"queue": None}, True)]
)
def test_a_bulk_change_never_takes_every_job_by_accident(filters, everything):
    with pytest.raises(InvalidJob, match=r"all=True|queue is None"):
        check_bulk_filters(filters, everything)


def test_a_bulk_change_takes_every_job_when_told_to():
    assert check_bulk_filters({}, True) == Selection()


def test_paging_never_widens_the_callers_upper_bound():
    assert [Selection(up_to=5).no_later_than(id).up_to for id in (3, 9)] == [3, 5]
    assert Selection().no_later_than(9).up_to == 9
