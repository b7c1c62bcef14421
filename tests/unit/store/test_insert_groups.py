"""Which new jobs travel together."""

from trioqueue.model.options import Options
from trioqueue.store.inserts import add_jobs, by_statement, jobs_in


def grouped(*runs):
    groups = []
    for priority, args in runs:
        nothing = [None] * len(args)
        add_jobs(groups, Options("mail", "default", priority, 25), args, nothing, list(nothing))
    return groups


def test_only_neighbours_with_equal_options_share_a_group():
    groups = grouped((0, [b"1"]), (0, [b"2"]), (1, [b"3"]), (0, [b"4"]))
    assert [group.args for group in groups] == [[b"1", b"2"], [b"3"], [b"4"]]


def test_many_jobs_are_split_over_bounded_statements_in_order():
    args = [b"%10000d" % n for n in range(1000)]
    groups = grouped((0, list(args)))
    statements = by_statement(groups, unique_or_dependent=False)
    assert [job.args for part in statements for job in jobs_in(part)] == args
    assert max(sum(group.size for group in part) for part in statements) < 2 * 2**20
    assert len(by_statement(groups, unique_or_dependent=True)) == 1
