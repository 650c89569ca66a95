"""Keeps the proxy failing every kind of request that the scheduler makes, in every way."""

import asyncio
import random
from collections import Counter

from tests.support import proxy as faults
from tests.support.waiting import eventually

ANY_REQUEST = {
    "delay": faults.Delay(0.7),
    "reset": faults.ResetBefore(),
    "reply lost": faults.ResetAfter(),
    "429": faults.Answer(429, "Too many requests", {"Retry-After": "1"}),
    "500": faults.Answer(500),
    "500 after the write": faults.Answer(500, forward=True),
    "truncated": faults.Truncate(),
    "silent request": faults.Hang(),
    "silent reply": faults.HangAfter(),
}
WATCH_ONLY = {"410": faults.Answer(410), "410 in a watch": faults.error_event(410, "Expired")}
KINDS = [*ANY_REQUEST, *WATCH_ONLY, "watch reset", "silent watch"]
LONGEST_SILENT_WRITE = 20  # Past the scheduler's deadline, within the checker's `LATEST_EVICTION`.

# The verb, the path, and the mean pause between two faults.
TARGETS = [
    ("POST", "/binding$", 0.3),
    ("POST", "/eviction$", 0.3),
    ("POST", "/pods$", 1),
    ("DELETE", "/pods/", 1),
    ("PATCH", "/pods/.*/status$", 0.3),
    ("PATCH", "/resourceclaims/", 0.5),
    ("POST", "/resourceclaims$", 2),
    ("PATCH", "/(nodes|pods)/[^/]*$", 2),
    ("POST", "/events$", 0.5),
    ("GET", "/pods/", 1),
    ("GET", r"/pods\?", 5),
    ("GET", r"(?<!/pods)\?", 2),
    ("WATCH", r"/pods\?", 2),
    ("WATCH", r"(?<!/pods)\?", 0.3),
]


class Faults:
    """A silent connection stays so for up to `silence` seconds."""

    def __init__(self, proxy, seed, silence):
        self.counts = Counter()
        """How many requests or watches each kind of fault has struck."""
        self._proxy = proxy
        self._seed = seed
        self._silence = silence
        self._holding = set()

    async def run(self):
        """Inject faults until cancelled. A watch that is silent by then stays silent."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for target in TARGETS:
                    tasks.create_task(self._fail_requests(*target))
                tasks.create_task(self._break_watches(r"/pods\?", pause=2.5))
                tasks.create_task(self._break_watches(r"/(nodes|namespaces|configmaps)\?", pause=1))
                tasks.create_task(self._break_watches(r"/resource(claims|slices)\?", pause=2.5))
        finally:
            self._proxy.heal()

    async def let_writes_land(self):
        """Return once no write is on its way to the API server."""

        def landed():
            for rule in self._holding:
                rule.release()
            return not self._proxy.writes_in_flight

        await eventually(landed, timeout=90)

    async def _fail_requests(self, verb, pattern, pause):
        chance = random.Random(f"{self._seed} {verb} {pattern}")
        longest = self._silence if verb in ("GET", "WATCH") else LONGEST_SILENT_WRITE
        deck = [*ANY_REQUEST.items(), *(WATCH_ONLY.items() if verb == "WATCH" else ())]
        async with asyncio.TaskGroup() as tasks:
            while True:
                for name, fault in chance.sample(deck, len(deck)):
                    is_silent = isinstance(fault, faults.Hang | faults.HangAfter)
                    times = 1 if is_silent or verb in ("GET", "WATCH") else chance.randint(1, 3)
                    rule = self._proxy.inject(fault, verb, pattern, times=times)
                    if is_silent:
                        self._holding.add(rule)
                    await self._count(name, rule)
                    if is_silent:
                        tasks.create_task(
                            self._release(rule, min(self._some_silence(chance), longest))
                        )
                    await asyncio.sleep(chance.uniform(0, 2 * pause))

    async def _count(self, name, rule):
        try:
            while rule.hits < rule.times and not rule.released.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
        finally:
            self.counts[name] += rule.hits

    async def _release(self, rule, delay):
        await asyncio.sleep(delay)
        rule.release()
        self._holding.remove(rule)

    async def _break_watches(self, pattern, pause):
        chance = random.Random(f"{self._seed} {pattern}")
        while True:
            for kind in chance.sample(["reset", "silence", "gap"], 3):
                await asyncio.sleep(chance.uniform(0, 2 * pause))
                if kind != "reset":
                    self.counts["silent watch"] += self._proxy.silence_watches(pattern)
                    await asyncio.sleep(1.5 if kind == "gap" else self._some_silence(chance))
                if kind == "gap":  # What the watch missed is lost, and only a list can tell.
                    self._proxy.inject(WATCH_ONLY["410 in a watch"], "WATCH", pattern)
                    self.counts["410 in a watch"] += 1
                self.counts["watch reset"] += self._proxy.drop_watches(pattern)

    def _some_silence(self, chance):
        """Mostly short, since a long one also keeps other faults from striking."""
        return self._silence * chance.random() ** 8
