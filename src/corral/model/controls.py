"""An operator's orders about applications and queues. The same struct is what is stored."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from corral.model.values import Value

MAX_BOOST = 2**31 - 1

_Text = Annotated[str, Meta(max_length=2000)]
_Time = Annotated[float, Meta(ge=0, le=1e11)]


class Verb(StrEnum):
    HOLD = "hold"
    RELEASE = "release"
    BOOST = "boost"
    MOVE = "move"
    PAUSE = "pause"
    RESUME = "resume"


UNDOES = {Verb.RELEASE: Verb.HOLD, Verb.RESUME: Verb.PAUSE}


class Control(Value, frozen=True, kw_only=True, omit_defaults=True, cache_hash=True):
    """An operator asks, and the scheduler adds the answer."""

    id: _Text
    verb: Verb
    namespace: _Text = ""
    name: _Text
    """An application's ID, or a queue's path."""
    who: _Text
    reason: _Text = ""
    time: _Time
    """When it was asked for, by the API server's clock."""
    by: Annotated[int, Meta(ge=-MAX_BOOST, le=MAX_BOOST)] = 0
    """What a boost adds to the priority."""
    queue: _Text = ""
    """Where a move leads."""

    answer: str = ""
    refused: bool = False
    newest: _Time = 0.0
    """When the application's newest pod was created. That tells its run from a later one."""
    marks: tuple[str, ...] = ()
    """Digests of the names and controllers of its pods, which outlast an edit of their labels."""
    creates: bool = False
    """A move leads to a dynamic queue, which a restart must create again."""

    def as_asked(self) -> "Control":
        """Return the order without anything that the scheduler added."""
        return replace(self, answer="", refused=False, newest=0.0, marks=(), creates=False)

    @property
    def is_about_queue(self) -> bool:
        return self.verb in (Verb.PAUSE, Verb.RESUME)

    @property
    def is_in_force(self) -> bool:
        is_void = self.verb in UNDOES or (self.verb is Verb.BOOST and not self.by)
        return bool(self.answer) and not (self.refused or is_void)

    @property
    def slot(self) -> tuple[Verb, str, str]:
        """An order that is accepted replaces the one in its slot."""
        return UNDOES.get(self.verb, self.verb), self.namespace, self.name

    @property
    def signature(self) -> str:
        """Who and why, to follow a word such as "held"."""
        return f"by {self.who}: {self.reason}" if self.reason else f"by {self.who}"
