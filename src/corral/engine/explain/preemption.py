"""Why preemption does or does not help: the laws as they stand, and the last search's outcome."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from corral.engine.execute.evictions import Eviction
from corral.engine.explain import conditions, wording
from corral.engine.explain.evidence import Evidence
from corral.engine.explain.report import Preemption
from corral.engine.plan import laws, rights
from corral.engine.reasons import BudgetsOverlap, BudgetSpent, EvictionRefused, Unlawful
from corral.engine.state.pods import Request
from corral.engine.state.queues.guarantees import guarantors, staying
from corral.engine.state.queues.queue import Queue
from corral.model.resources import Amounts

MAX_NAMED = 5
_MAX_LEAVES = 1000
_OPEN = ""


def under_way(eviction: Eviction | None) -> Preemption:
    if eviction is None or not eviction.victims:
        return Preemption(True, "It gets the room of pods that are leaving already.")
    victims = [str(pod.spec) for pod in islice(eviction.victims, MAX_NAMED)]
    verdict = f"It is preempting {wording.listing(victims, len(eviction.victims))}."
    return Preemption(True, verdict, victims=victims)


def prospect(evidence: Evidence, pod: Request, now: float) -> Preemption:
    """For a request in the line that lacks room or quota."""
    leaf = (lane := evidence.line.cohort_of[pod].lane).queue
    request = {**evidence.cluster.limits.asked(pod, leaf), **pod.spec.request}
    last = f"{conditions.no_victims(lane.no_victims)}." if lane.no_victims else ""
    enabled = evidence.settings.partition.preemption
    law = rights.bar(pod, evidence.cluster, evidence.holds, enabled=enabled)
    is_about_guarantees = enabled and pod.submission.may_preempt and not pod.is_daemon
    guarantees = list(_guarantees(leaf, request)) if is_about_guarantees else []
    if law:
        return Preemption(False, f"It cannot preempt: {conditions.objection(law)}.", guarantees)
    if pod.is_daemon:
        right = "It can run on one node only, so it may evict pods there that do not outrank it."
        return Preemption(not last, last or right, [right] if last else [])

    delay = leaf.properties.preemption_delay
    by_law = _shields(evidence, pod, leaf)
    # Its own queue is open by a stricter rule, which `_guarantees` has given.
    others = by_law | {_OPEN: [it for it in by_law.get(_OPEN, ()) if it != leaf.path]}
    details = [*guarantees, *(_reach(law, paths) for law, paths in sorted(others.items()) if paths)]
    if (left := pod.spec.created + delay - now) > 0:
        if _OPEN not in by_law:
            return Preemption(False, "It cannot preempt: no other queue is open to it.", details)
        verdict = f"It may preempt in {wording.duration(left)}, once the preemption delay "
        verdict += f"of {leaf.title} ({wording.duration(delay)}) has passed."
        return Preemption(True, verdict, details)
    if last and lane.search_after:
        return Preemption(False, last, details)
    return Preemption(True, "It may preempt, and a search for victims is due.", details)


def lifting_protections(evidence: Evidence, pod: Request) -> Iterator[str]:
    """Say what would let the evictions through that the last search was denied."""
    found = cohort.lane.no_victims if (cohort := evidence.line.cohort_of.get(pod)) else None
    objections = [it for it in found.objections if not isinstance(it, Unlawful)] if found else []
    for it in sorted(objections, key=conditions.objection)[:MAX_NAMED]:
        match it:
            case BudgetSpent(namespace, name):
                yield (
                    f"Relax disruption budget {namespace}/{name}, or add replicas under it: "
                    "it allows no eviction that would make room."
                )
            case BudgetsOverlap(first, second):
                yield (
                    f"Narrow disruption budget {first} or {second}: "
                    "Kubernetes evicts no pod that two budgets cover."
                )
            case EvictionRefused(answer):
                yield f"Remove what refused an eviction ({answer})."


def _guarantees(leaf: Queue, request: Amounts) -> Iterator[str]:
    if leaf.properties.preempts_within:
        yield f"In {leaf.title} it may take the room of pods with a lower priority."
    if not laws.is_guaranteed(leaf, request):
        yield "Only a queue below its guarantee may take room from others."
    for queue in guarantors(leaf):
        owed, used = queue.guaranteed, partial(staying, queue)
        if beyond := laws.beyond(queue, owed, request):
            name = min(beyond)
            yield (
                f"Queue {queue.path} is guaranteed {wording.quantity(name, owed[name])} and uses "
                f"{wording.amount(name, used(name))}, and this needs "
                f"{wording.amount(name, request[name])} more."
            )
        elif shares := [
            f"{wording.amount(name, used(name))} of {wording.quantity(name, owed[name])}"
            for name in sorted(owed.keys() & request.keys())
        ]:
            yield f"It fits in the guarantee of {queue.title}: {wording.listing(shares)} in use."


def _shields(evidence: Evidence, pod: Request, leaf: Queue) -> dict[str, list[str]]:
    """Sort the other queues that use anything by the law that protects them, if one does."""
    boundary = laws.fence(leaf, pod.spec.request)
    others = (each for each in evidence.tree.queues.values() if each.used and each.applications)
    by_law: dict[str, list[str]] = {}
    for other in islice(others, _MAX_LEAVES):
        if other is not leaf or leaf.properties.preempts_within:
            found = laws.exposure(leaf, pod.spec.priority, boundary, other, pod.spec.request)
            law = conditions.objection(found) if isinstance(found, Unlawful) else _OPEN
            by_law.setdefault(law, []).append(other.path)
    return by_law


def _reach(law: str, paths: list[str]) -> str:
    names = wording.listing(paths[:MAX_NAMED], len(paths))
    if law == _OPEN:
        return f"Open to it, for pods that do not outrank it: {names}."
    return f"Closed to it: {names} ({law})."
