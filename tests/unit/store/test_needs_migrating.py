import pytest

from trioqueue import SchemaError
from trioqueue.store.schema import MigrationPolicy, SchemaState, needs_migrating
from trioqueue.store.sql import latest_version

OURS = latest_version()


@pytest.mark.parametrize("policy", MigrationPolicy)
@pytest.mark.parametrize("version", [OURS, OURS + 1])
def test_a_release_uses_its_own_schema_or_the_next_as_it_is(version, policy):
    assert not needs_migrating("jobs", SchemaState(version, has_our_functions=True), policy)


@pytest.mark.parametrize("policy", MigrationPolicy)
@pytest.mark.parametrize("state", [SchemaState(OURS + 1, False), SchemaState(OURS + 2, True)])
def test_any_other_newer_schema_is_refused_and_never_changed(state, policy):
    with pytest.raises(SchemaError, match="Install a newer trioqueue"):
        needs_migrating("jobs", state, policy)


@pytest.mark.parametrize("policy", MigrationPolicy)
@pytest.mark.parametrize(
    ("version", "least", "problem"),
    [
        (0, MigrationPolicy.CREATE, "is not set up"),
        (OURS - 1, MigrationPolicy.UPGRADE, f"is at version {OURS - 1} of {OURS}"),
        (OURS, MigrationPolicy.UPGRADE, "lacks this release's functions"),
    ],
)
def test_an_older_schema_is_migrated_only_if_the_policy_allows(version, least, problem, policy):
    state = SchemaState(version, has_our_functions=False)
    if policy >= least:
        assert needs_migrating("jobs", state, policy)
    else:
        with pytest.raises(SchemaError, match=f'"jobs" {problem}; run `trioqueue migrate`'):
            needs_migrating("jobs", state, policy)
