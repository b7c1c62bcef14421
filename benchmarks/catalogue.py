"""Every workload: how it is measured, its size, and the systems that take part."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from benchmarks.shape import Shape
from benchmarks.workloads import (
    backlog,
    bulk_insert,
    ceiling,
    composition,
    concurrent_inserts,
    django_tasks,
    faces,
    functions,
    handlers,
    http_requests,
    idle,
    idle_exit,
    insert_then_wait,
    keys,
    killers,
    nested_inserts,
    notify,
    obstacles,
    operating,
    pickup,
    plugins,
    process_pool,
    pubsub,
    rate,
    restarts,
    single_insert,
    steady,
    supervisor,
    takeover,
    upgrade,
)

ALONE = ("trioqueue",)
BEST_PEER = (*ALONE, "pgqueuer")
EVERY_PEER = (*BEST_PEER, "chancy", "oban", "procrastinate")
RELEASED = (*ALONE, "released")
SYSTEMS = (*EVERY_PEER, "graphile-worker", "released")
ALL_SYSTEMS = (*SYSTEMS, "django-tasks-db", "celery")


@dataclass(frozen=True)
class Workload:
    measure: Callable[..., dict[str, float]]
    size: int
    systems: tuple[str, ...] = ALONE
    unit: str = "jobs"
    # Whether a slow system gets only its share of the size.
    scales: bool = True
    runs: int = 3
    # By system, its module in `benchmarks.systems`, where that is not the usual one.
    modules: Mapping[str, str] = field(default_factory=dict)


def _backlog(size, systems=EVERY_PEER, runs=3, **shape):
    return Workload(partial(backlog.measure, shape=Shape(**shape)), size, systems, runs=runs)


def _rate(jobs_a_second, workers):
    measure = partial(rate.measure, rate=jobs_a_second, workers=workers)
    return Workload(measure, 8, (*RELEASED, "pgqueuer", "graphile-worker"), "seconds")


def _in_pool(measure, size):
    return Workload(measure, size, (*ALONE, "celery"), modules={"trioqueue": "process_runner"})


WORKLOADS = {
    "backlog": _backlog(100_000, SYSTEMS),
    "backlog-unkept": _backlog(100_000, (*ALONE, "graphile-worker"), keep_completed=0),
    "million": _backlog(1_000_000, BEST_PEER, runs=1),
    "large-args": _backlog(20_000, (*EVERY_PEER, "released"), padding_bytes=10_000),
    "many-kinds": _backlog(100_000, kinds=20, queues=5),
    "failing": _backlog(50_000, fail_every=10),
    "waiting": _backlog(100_000, wait=0.01, concurrency=1000),
    "network": Workload(backlog.measure_over_a_network, 100_000, EVERY_PEER),
    "steady": Workload(steady.measure, 300, BEST_PEER, "seconds", runs=1),
    "bulk-insert": Workload(bulk_insert.measure, 100_000, (*EVERY_PEER, "graphile-worker")),
    "single-insert": Workload(single_insert.measure, 3_000, EVERY_PEER, scales=False),
    "pickup": Workload(pickup.measure, 200, EVERY_PEER, scales=False),
    "rate-50x1": _rate(50, 1),
    "rate-500x1": _rate(500, 1),
    "rate-50x8": _rate(50, 8),
    "rate-500x8": _rate(500, 8),
    "rate-500x32": _rate(500, 32),
    "takeover": Workload(takeover.measure, 3, unit="rounds", runs=1),
    "concurrent-inserts": Workload(concurrent_inserts.measure, 5_000, RELEASED),
    "complete": Workload(handlers.measure_completing, 10_000, RELEASED),
    "nested-inserts": Workload(nested_inserts.measure, 30_000, RELEASED),
    "all-failing": Workload(handlers.measure_failing, 20_000, RELEASED),
    "insert-then-wait": Workload(insert_then_wait.measure, 300, RELEASED),
    "obstacles": Workload(obstacles.measure, 500_000, runs=1),
    "processes": Workload(backlog.measure_processes, 500_000, RELEASED),
    "idle": Workload(idle.measure, 20, unit="seconds", runs=1),
    "ceiling": Workload(ceiling.measure, 200_000),
    "notify": Workload(notify.measure, 30_000),
    "one-due-job": Workload(operating.measure_one_due_job, 2_000_000, unit="finished jobs", runs=1),
    "dashboard": Workload(operating.measure, 2_000_000, unit="finished jobs", runs=1),
    "global-limit": _backlog(20_000, BEST_PEER, global_limit=100),
    "few-keys": Workload(keys.measure_few_keys, 3_000, RELEASED, "jobs a key"),
    "many-keys": Workload(keys.measure_many_keys, 100_000),
    "snapshot": Workload(keys.measure_behind_a_snapshot, 500_000, runs=1),
    "held-up": Workload(keys.measure_pickup, 1_000_000, unit="keys or jobs", runs=1),
    "pubsub": Workload(pubsub.measure, 100_000),
    "composition": Workload(composition.measure, 100_000),
    "functions": Workload(functions.measure, 100_000),
    "plugins": Workload(plugins.measure, 100_000),
    "asyncio-handlers": _backlog(100_000, BEST_PEER, runner="asyncio"),
    "def-handlers": _backlog(50_000, (*BEST_PEER, "released"), runner="def"),
    "process-handlers": _in_pool(process_pool.measure_no_ops, 10_000),
    "cpu-bound": _in_pool(partial(process_pool.measure_cpu_bound, seconds=0.05), 200),
    "cpu-bound-long": _in_pool(partial(process_pool.measure_cpu_bound, seconds=0.5), 20),
    "faces": Workload(faces.measure_inserts, 2_000, BEST_PEER),
    "django-tasks": Workload(
        django_tasks.measure,
        10_000,
        (*ALONE, "django-tasks-db"),
        modules={"trioqueue": "task_backend"},
    ),
    "isolation": Workload(faces.measure_isolation, 50, unit="examples"),
    "restarts": Workload(restarts.measure, 20, unit="restarts", runs=1),
    "killers": Workload(partial(killers.measure, after=0), 1000, RELEASED, runs=1),
    "late-killers": Workload(partial(killers.measure, after=0.5), 1000, RELEASED, runs=1),
    "idle-exit": Workload(idle_exit.measure, 10, unit="exits", runs=1),
    "supervisor": Workload(supervisor.measure, 10, unit="starts", runs=1),
    "upgrade": Workload(upgrade.measure, 5_000_000, unit="finished jobs", runs=1),
    "http-requests": Workload(http_requests.measure, 10_000, unit="requests"),
}
