"""A simulated cluster with a history, whose store runs in this process."""

from contextlib import closing, contextmanager

import msgspec

from corral.history.records import AnyRequest, Query
from corral.history.store.worker import Store
from tests.engine.operated import Operated
from tests.support.web import WebHarness

GPU = "nvidia.com/gpu"


class Recorded(Operated, WebHarness):
    store = None

    def restart(self):
        """As after a kill: whatever has not been written is lost."""
        if self.store is None or not self.history.url:
            self.store = Store(self.history, self.now)
        super().restart()
        self.context.archive._ask = self._ask

    async def _ask(self, request, kind):
        answer = self.store.answer(
            msgspec.json.decode(msgspec.json.encode(request), type=AnyRequest)
        )
        return msgspec.json.decode(msgspec.json.encode(answer), type=kind)

    async def write(self):
        """Do what the archive does every second."""
        archive = self.settle().context.archive
        archive._is_due = lambda is_busy: True
        await archive._turn()
        assert archive.trouble is None
        return self

    async def report(self, by="user", since=0, **more):
        await self.write()
        return self.store.answer(Query(self.now, by, since, **more))

    async def rows(self, by="user", **more):
        return {getattr(row, by): row for row in (await self.report(by, **more)).rows}

    async def gpu_seconds(self, by="user", **more):
        return {name: row.seconds.get(GPU) for name, row in (await self.rows(by, **more)).items()}

    def select(self, statement):
        with self.store._database.reading() as connection:
            return [tuple(row) for row in connection.exec_driver_sql(statement)]

    def unseen(self, seconds):
        """Let time pass with no scheduler, and then start one."""
        self.cluster.advance(self.now + seconds)
        self.restart()
        return self.settle()


@contextmanager
def recorded(url, queues=None, **options):
    harness = Recorded(queues, url, **options)
    with closing(harness.store):
        yield harness
