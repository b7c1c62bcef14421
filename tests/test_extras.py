import pytest

from support.processes import python


@pytest.mark.parametrize(
    ("module", "missing", "extra"),
    [
        ("runtime.http", "hypercorn", "http"),
        ("dashboard", "jinja2", "dashboard"),
        ("integrations.otel", "opentelemetry", "otel"),
        ("integrations.prometheus", "prometheus_client", "prometheus"),
        ("integrations.sentry", "sentry_sdk", "sentry"),
        ("integrations.django", "django", "django"),
        ("testing.strategies", "hypothesis", "testing"),
    ],
)
def test_a_missing_extra_names_itself(module, missing, extra):
    source = f"import sys; sys.modules[{missing!r}] = None; import trioqueue.{module}"
    with python("-c", source) as program:
        assert program.wait() == 1
        assert program.log.endswith(f"trioqueue[{extra}]")
