"""Takes state that pickle cannot find by itself along with a job, into its child process."""

from collections.abc import Callable

# Called in the child, in the job's context, before its handler. It must be picklable.
Restorer = Callable[[], object]

# Each is called in the worker, in the job's context, for each job that goes to a child.
carriers: list[Callable[[], Restorer | None]] = []

# Packages whose state a carrier takes along, so that their context variables need not go.
carried_packages: set[str] = set()
