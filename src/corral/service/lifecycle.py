"""Starts and stops a service, whoever calls and in whatever order.

Each start makes a *run*: one root task that owns a `TaskGroup` and a stack of resources. The
service's set-up is the group's first task, and puts everything else into the same `Scope`. A run
ends when it is asked to or when any task fails. Either way its tasks are cancelled once and
awaited, and only then are its resources closed, so nothing interrupts the clean-up.

Callers never do the work themselves. `start` and `stop` record what is wanted before their first
`await`, and then only wait for the root. So they need no lock, they take effect in the order of
the calls, and cancelling one cannot leave a run half made.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from types import TracebackType
from typing import Any, Self, TypeVar

import structlog

T = TypeVar("T")

log = structlog.get_logger()


class Scope:
    """Owns the tasks and resources of one run."""

    def __init__(self, tasks: asyncio.TaskGroup, resources: AsyncExitStack) -> None:
        self._tasks = tasks
        self._resources = resources

    def spawn(self, work: Coroutine[Any, Any, object], *, name: str) -> None:
        """Run `work` until the run ends. If it raises, the run ends with that error."""
        self._tasks.create_task(work, name=name)

    async def enter(self, resource: AbstractAsyncContextManager[T]) -> T:
        """Open a resource, to be closed once every task has ended.

        Another task closes it, so a block that holds a `TaskGroup` belongs in `spawn` instead.
        """
        return await self._resources.enter_async_context(resource)

    def hold(self, resource: AbstractContextManager[T]) -> T:
        """Like `enter`, for a resource that opens and closes without waiting."""
        return self._resources.enter_context(resource)

    def defer(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the resources opened after now have been closed."""
        self._resources.callback(callback)


class Service:
    """Something that runs in the background. A subclass supplies `_set_up`.

    Call it from one event loop at a time, and never from its own tasks: those end it by raising.
    """

    def __init__(self) -> None:
        self._run: _Run | None = None

    async def _set_up(self, scope: Scope) -> None:
        """Open resources and spawn tasks, and return once the service is ready."""
        raise NotImplementedError

    @property
    def running(self) -> bool:
        """Whether it has started, and has since neither failed nor been told to stop."""
        run = self._run
        return run is not None and run.ready.done() and not run.ending.is_set()

    async def start(self) -> None:
        """Return once it is running, or once a later `stop` has called the start off.

        If the start fails, nothing is left and the cause is raised. If the call is cancelled,
        nothing is left either, unless another call still waits for the same start or has had it.
        """
        run = self._run
        if run is None or run.ending.is_set():
            run = self._run = _Run(type(self).__name__.lower(), self._set_up, after=run)
        run.starters += 1
        try:
            await asyncio.wait([run.ready, run.root], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            run.starters -= 1
            if not run.starters:
                await run.end()
            raise
        if run.ending.is_set():
            await run.end()
            run.raise_error()

    async def stop(self) -> None:
        """Return once no task or resource is left. Cancellation takes effect only after that."""
        if self._run is not None:
            await self._run.end()

    async def wait(self) -> None:
        """Return once it has stopped, or raise the error that ended it."""
        if (run := self._run) is not None:
            if not run.root.done():
                await asyncio.wait([run.root])
            run.raise_error()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        run = self._run
        assert run is not None
        await run.end()
        # Cancellation must get through, and the crash is in the log.
        if error is None or (isinstance(error, Exception) and error is not run.error):
            run.raise_error()


async def wait_out(work: asyncio.Future[Any]) -> None:
    """Wait until `work` is done, come what may. A cancellation is raised afterwards."""
    cancellation = None
    while not work.done():
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is not None:
        raise cancellation


class _Stop(Exception):  # noqa: N818 - an order, not an error
    """Raised in a `TaskGroup`'s block to cancel its tasks."""


class _Run:
    def __init__(
        self, name: str, set_up: Callable[[Scope], Awaitable[None]], after: "_Run | None"
    ) -> None:
        self.ready = asyncio.get_running_loop().create_future()
        self.ending = asyncio.Event()
        self.starters = 0  # Calls of `start` that wait for this run, or have returned with it.
        self.error: Exception | None = None
        self._name = name
        self._set_up = set_up
        # The one task outside a group. It is the root of the tree, and `end` awaits it.
        self.root: asyncio.Task[None] = asyncio.create_task(
            self._live(after.root if after else None), name=name
        )
        self.root.add_done_callback(lambda _: self.ending.set())

    async def end(self) -> None:
        self.ending.set()
        await wait_out(self.root)

    def raise_error(self) -> None:
        if self.error is not None:
            raise self.error

    async def _live(self, previous: asyncio.Task[None] | None) -> None:
        if previous is not None:
            await wait_out(previous)
        if self.ending.is_set():
            return
        try:
            async with AsyncExitStack() as resources:
                try:
                    await self._supervise(resources)
                except* _Stop:
                    pass
        except Exception as error:  # Handed on by `raise_error`.
            self.error = _unwrap(error)
            if self.ready.done() or not self.starters:  # Otherwise `start` reports it.
                log.error(f"the {self._name} failed", exc_info=self.error)

    async def _supervise(self, resources: AsyncExitStack) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._get_ready(Scope(tasks, resources)), name="set up")
            try:
                await self.ending.wait()
            finally:
                self.ending.set()
            raise _Stop

    async def _get_ready(self, scope: Scope) -> None:
        await self._set_up(scope)
        self.ready.set_result(None)


def _unwrap(error: Exception) -> Exception:
    """Take a lone error out of its groups. Tasks that fail alike share a cause, so count as one."""
    first, *others = _leaves(error)
    if any(type(other) is not type(first) for other in others):
        return ExceptionGroup("several tasks failed", [first, *others])
    for message in dict.fromkeys(map(str, others)):
        if message != str(first):
            first.add_note(f"At the same time: {message}")
    return first


def _leaves(error: Exception) -> Iterator[Exception]:
    if isinstance(error, ExceptionGroup):
        for member in error.exceptions:
            yield from _leaves(member)
    else:
        yield error
