import math
from datetime import timedelta

import attrs
import pytest

from trioqueue import ConfigurationError, SettingArguments, Settings
from trioqueue.model.settings import load_settings


def test_an_argument_wins_over_a_variable_which_wins_over_the_default():
    environ = {"TRIOQUEUE_THREADS": "2", "TRIOQUEUE_POOL_SIZE": "3", "TRIOQUEUE_LEASE": " "}
    loaded = load_settings({"threads": 1, "pool_size": None}, environ)
    assert loaded == Settings(threads=1, pool_size=3)


def test_a_change_keeps_the_other_settings():
    changed = load_settings({"lease": timedelta(minutes=1)}, {}, Settings(threads=1))
    assert changed == Settings(threads=1, lease=60)


def test_the_packages_own_database_variable_wins_over_the_common_one():
    environ = {"DATABASE_URL": "common"}
    assert load_settings({}, environ).database == "common"
    assert load_settings({}, environ | {"TRIOQUEUE_DATABASE_URL": "own"}).database == "own"


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("migrate", "OFF", False),
        ("only", "mail, welcome@signups", {"mail", "welcome@signups"}),
        ("runner", "AsyncIO", "asyncio"),
        ("lease", "2m", 120),
        ("job_timeout", "forever", math.inf),
        ("keep_completed", "0", 0),
    ],
)
def test_a_variable_is_read_as_its_settings_type(name, text, value):
    assert getattr(load_settings({}, {f"TRIOQUEUE_{name.upper()}": text}), name) == value


@pytest.mark.parametrize(
    ("name", "text"),
    [("MIGRATE", "maybe"), ("THREADS", "0"), ("LEASE", "forever"), ("SCHEMA", "pg_jobs")],
)
def test_a_wrong_variable_is_named(name, text):
    with pytest.raises(ConfigurationError, match=f"TRIOQUEUE_{name}"):
        load_settings({}, {f"TRIOQUEUE_{name}": text})


@pytest.mark.parametrize(
    ("name", "value"),
    [("only", "mail"), ("health", 1), ("runner", "thread"), ("ready_path", "up"), ("leese", 1)],
)
def test_a_wrong_argument_is_named(name, value):
    with pytest.raises(ConfigurationError, match=name):
        load_settings({name: value}, {})


def test_a_password_is_in_no_repr_and_no_error():
    url = "postgresql://me:secret@db/jobs"
    assert "secret" not in repr(load_settings({"database": url, "listen_url": url}, {}))
    with pytest.raises(ConfigurationError) as refused:
        load_settings({"database": url.encode()}, {})
    assert "secret" not in str(refused.value)


def test_type_checkers_know_every_setting():
    assert {"database", *SettingArguments.__annotations__} == set(attrs.fields_dict(Settings))
