"""Whatever happens, order, limits and priority hold, and each job that may start does."""

import hypothesis
import pytest
import trio
from claim_model import Claims
from hypothesis.stateful import run_state_machine_as_test

from trioqueue.store import sql

# So small that a dozen jobs reach every boundary. No key is found by the check for changes that
# were made by hand, which would hide a change that went unnoted.
SIZES = {"keys_at_once": "4", "fewest_keys": "2", "spare_candidates": "1", "keys_checked": "0"}


@pytest.fixture
def shrink():
    """Makes the SQL with other values for some of its constants."""

    def change(constants):
        for cached in sql._queries, sql.functions, sql._suffix, sql.installed_names:
            cached.cache_clear()
        assert constants.keys() <= sql._queries().keys()
        sql._queries().update(constants)

    yield change
    change({})


# As if a backup's snapshot or other kinds' jobs made every scan slow, and as if nothing did.
@pytest.mark.parametrize("slow", ["-1 hour", "1 hour"], ids=["slow scans", "quick scans"])
def test_claims_follow_the_model(shrink, make_app, database_url, schema, slow):
    shrink(
        SIZES
        | {
            "slow": f"interval '{slow}'",
            "longest_scan": "interval '1 hour'",
            "mark_every": "interval '0'",
        }
    )
    app = make_app()
    trio.run(app.migrate)
    settings = hypothesis.settings(max_examples=40, stateful_step_count=30)
    run_state_machine_as_test(lambda: Claims(app, database_url, schema), settings=settings)
