"""How busy a worker is, which decides whether its peers may rely on it to take new jobs."""

from collections.abc import Callable
from time import monotonic, process_time

from trioqueue.engine.execute.executor import Executor

_SLOW_JOB = 0.25
# Of one core, which is all that Python can use.
_BUSY_CPU = 0.5
# For how long it counts as overloaded after it last was.
_RECOVERY = 1.5
_OVERLOADED = 1_000_000
_UNAVAILABLE = 2 * _OVERLOADED


class LoadMeter:
    """Sampled on the lease thread, since the loop may be what is busy."""

    def __init__(self, executor: Executor, is_available: Callable[[], bool]) -> None:
        self._executor = executor
        self._is_available = is_available
        self._sampled_at, self._cpu = monotonic(), process_time()
        self._slow_jobs = 0
        self._overloaded_at = -_RECOVERY

    @property
    def load(self) -> int:
        """Its slow jobs, or more than any number of those if it is overloaded or unavailable."""
        if not self._is_available():
            return _UNAVAILABLE
        return self._slow_jobs + _OVERLOADED * (monotonic() - self._overloaded_at < _RECOVERY)

    def note_overload(self) -> None:
        self._overloaded_at = monotonic()

    def sample(self) -> bool:
        """Whether others should take new jobs too: it is short of CPU, or a job has turned slow."""
        now, cpu = monotonic(), process_time()
        is_busy = cpu - self._cpu > _BUSY_CPU * (now - self._sampled_at)
        slow = [at for _, at in self._executor.running() if at < now - _SLOW_JOB]
        has_turned_slow = any(at >= self._sampled_at - _SLOW_JOB for at in slow)
        self._sampled_at, self._cpu, self._slow_jobs = now, cpu, len(slow)
        if is_busy:
            self.note_overload()
        return is_busy or has_turned_slow
