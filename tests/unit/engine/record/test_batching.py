"""Which outcomes share a statement."""

from types import SimpleNamespace

from trioqueue.engine.record.recorder import BATCH_BYTES, BATCH_JOBS, take_batch


def outcome(worker=1, result=None):
    claim = SimpleNamespace(worker=worker)
    return SimpleNamespace(attempt=SimpleNamespace(claim=claim), result=result)


def sizes(waiting):
    everything, batches = list(waiting), []
    while waiting:
        batches.append(take_batch(waiting)[0])
    assert [id(each) for batch in batches for each in batch] == list(map(id, everything))
    return [len(batch) for batch in batches]


def test_a_batch_is_bounded_in_jobs():
    assert sizes([outcome() for _ in range(BATCH_JOBS + 1)]) == [BATCH_JOBS, 1]


def test_a_batch_ends_with_the_result_that_passes_its_bytes():
    half = bytes(BATCH_BYTES // 2 + 1)
    assert sizes([outcome(result=half) for _ in range(5)]) == [2, 2, 1]
    assert take_batch([outcome(result=half * 4), outcome()])[1] == len(half) * 4


def test_outcomes_from_before_a_lost_lease_go_by_themselves():
    assert sizes([outcome(1), outcome(1), outcome(2), outcome(1)]) == [2, 1, 1]
