"""The test kit under Django's test runner, above all in the transaction of a `TestCase`."""

from support.apps import sql


def test_djangos_test_cases_pass_and_leave_the_real_database_alone(project):
    project.copy("draining")
    project.run_cases()
    assert sql(project.url, "select to_regnamespace('trioqueue')") == [(None,)]
