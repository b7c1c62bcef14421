import pytest

from trioqueue import ConfigurationError, ProcessPool
from trioqueue.model.settings import load_settings


def from_variable(text):
    return load_settings({}, {"TRIOQUEUE_PROCESS_POOL": text}).process_pool


@pytest.mark.parametrize(
    ("written", "size"),
    [
        ("500MB", 500 * 10**6),
        (" 500 mb ", 500 * 10**6),
        ("500M", 500 * 10**6),
        ("1.5GiB", 3 * 2**29),
        ("512Mi", 2**29),
        ("100000000", 10**8),
        (10**8, 10**8),
    ],
)
def test_a_size_may_be_written_in_the_usual_ways(written, size):
    assert ProcessPool(max_memory=written).max_memory == size


@pytest.mark.parametrize("written", [500, "500", "lots", "-1GB", "1,5GB", "", True, 1e9])
def test_a_size_that_was_probably_meant_otherwise_is_refused(written):
    with pytest.raises(ConfigurationError, match='such as "500MB"'):
        ProcessPool(max_memory=written)


@pytest.mark.parametrize("limits", [{"size": 0}, {"size": "4"}, {"max_jobs": -1}])
def test_a_count_must_be_positive(limits):
    with pytest.raises(ConfigurationError, match="must be a whole number from 1"):
        ProcessPool(**limits)


@pytest.mark.parametrize(
    "text", ["size=4,max_memory=1GB", "Size = 4, MAX_MEMORY = 1 GB,", "size=4 max_memory=1gb"]
)
def test_the_variable_takes_the_same_names(text):
    assert from_variable(text) == ProcessPool(4, max_memory="1GB")


@pytest.mark.parametrize(
    ("text", "remedy"),
    [("4", "write it as size=4"), ("max_job=4", "did you mean 'max_jobs'"), ("size=x", "whole")],
)
def test_a_wrong_variable_is_named_with_the_remedy(text, remedy):
    with pytest.raises(ConfigurationError, match=f"TRIOQUEUE_PROCESS_POOL.*{remedy}"):
        from_variable(text)
