"""`trioqueue jobs`."""

from trioqueue.cli.jobs import changing, inserting, reading
from trioqueue.cli.listing import ListingGroup

command = ListingGroup(
    "jobs",
    [reading.list_jobs, reading.show, *changing.COMMANDS, inserting.insert],
    help="List, show, retry, cancel, delete and insert jobs.",
)
