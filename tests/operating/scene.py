"""An app with something to show on every page, whose data is full of markup and escapes."""

import attrs

import trioqueue
from support.apps import at_once, finish, until

MARKUP = "<img src=x onerror=alert(1)>[bold]\x1b[31m\u202e"
# As it is displayed.
SHOWN = "<img src=x onerror=alert(1)>[bold]\\x1b[31m\\u202e"
LARGE = 2**70 + 1


@trioqueue.job("import_file", queue="files", max_attempts=1, tags=[MARKUP], key="text")
@attrs.frozen
class ImportFile:
    text: str = MARKUP
    number: int = LARGE


@attrs.frozen
class Note:
    n: int


class Scene:
    def __init__(self, app):
        self.app = app
        self.is_mended = False
        self.notes = app.topic("notes", Note)
        app.periodic("nightly", "0 3 29 2 *", ImportFile())

        @app.handler(ImportFile)
        async def import_file(job):
            await job.step(MARKUP, lambda: LARGE)
            self._fail_until_mended()
            return MARKUP

        @self.notes.subscribe("reader", max_attempts=1, retry=at_once)
        async def read(message):
            self._fail_until_mended()

    def _fail_until_mended(self):
        if not self.is_mended:
            raise ValueError(MARKUP)

    async def play(self):
        """Leaves a discarded job, a dependant of it and a dead letter."""
        self.failed = await finish(self.app, ImportFile())
        self.dependant = await finish(self.app, ImportFile(), after=[self.failed.id])
        await self.notes.publish(Note(1))
        [self.letter] = await until(lambda: self.notes.dead_letters("reader"))
