"""Why a gang that needs one rack or block has none: how near the best is, and who is in it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from corral.engine.explain import wording
from corral.engine.explain.evidence import Evidence
from corral.engine.explain.finding import Finding
from corral.engine.explain.report import Cause
from corral.engine.plan.counting import Available, copies_by_node
from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.domains import Domains
from corral.engine.rules.fit import Fit
from corral.engine.state.gangs import GangRequest, title_of
from corral.engine.state.holds import is_holding
from corral.engine.state.nodes.table import Column, Mask
from corral.engine.state.pods import TrackedPod
from corral.engine.state.ties import Scope

_MOST_TRIED = 100
"""How many members are placed on trial for one figure."""
_MOST_KINDS = 16
_DOMAINS_TRIED = 3
_MOST_PODS_SEEN = 1000
_NAMED = 3


def no_domain(evidence: Evidence, request: GangRequest) -> Finding | None:
    """Return None unless some members lack the one domain that they need.

    The summary finishes a sentence that starts with the gang, as a pod's condition has it too.
    """
    scopes: dict[Scope, list[Sequence[TrackedPod]]] = {}
    for batch in request.batches:
        if tie := evidence.cluster.ties.get(batch[0].spec.uid):
            scopes.setdefault(tie.scope, []).append(batch)
    for batches in islice((it for it in scopes.values() if len(it) <= _MOST_KINDS), _MOST_KINDS):
        if (rule := Domains(evidence.cluster, batches[0][0].spec)).bounds and not rule.obstacle():
            with evidence.what_if(without=request.hold.members if request.hold else ()):
                # Where members have room already, the domain is settled and its nodes tell why.
                is_open = not rule.tie.scope.rows.counts
                if is_open and (finding := _Shortage(evidence, request, rule, batches).finding()):
                    return finding
    return None


def unusable(evidence: Evidence, pod: TrackedPod, finding: Finding) -> Finding:
    """Correct the advice for a pod that Corral cannot schedule, if its levels are why."""
    if pod.spec.uid in evidence.cluster.ties and not pod.spec.constraints.unsupported:
        rule = Domains(evidence.cluster, pod.spec)
        if rule.obstacle():
            locality = rule.tie.locality
            finding.remedies = [f"Correct {locality.source or 'what it asks for'}."]
            if any(rule.depth(name) < 0 for name in locality.levels):
                finding.remedies.append("Add that level's node label to corral.topology.levels.")
    return finding


class _Shortage:
    """The members of one scope, counted against each domain. Depth -1 is the whole cluster."""

    def __init__(
        self,
        evidence: Evidence,
        request: GangRequest,
        rule: Domains,
        batches: list[Sequence[TrackedPod]],
    ) -> None:
        self._evidence, self._request, self._rule = evidence, request, rule
        self._nodes, self._batches = evidence.cluster.nodes, batches
        self._fits = [self._untied(batch[0]) for batch in batches]
        self._size = sum(map(len, batches))
        self._locality = locality = rule.tie.locality
        self._slices = {rule.depth(each.level): each.size for each in locality.slices}
        self._now = self._copies(self._nodes.free, *EvictionHelps)
        self._ever = self._copies(self._without_work)

    def finding(self) -> Finding | None:
        if not all(each.any() for each in self._ever):
            return None  # No node will do, whatever its domain.
        depth, size = self._rule.required, self._size
        ever = self._room(depth, self._ever)
        is_possible = bool(ever.max() >= size)
        domain, room = self._best(depth, ever >= min(size, ever.max()))
        if room >= size:
            return None
        finding = Finding(Cause.GANG, self._need(), hopeless=not is_possible)
        share = f"{room:,} of {size:,}" + " in whole slices" * bool(self._slices)
        lowest = max(depth for depth, _ in self._rule.bounds)
        if not any(each[self._named(lowest)].any() for each in self._ever):
            label = self._rule.label(lowest)
            finding.summary += f", and no node that it may use has {label} and the labels above it"
            finding.remedies.append(f"Label its nodes with {label}, and with each level above.")
        elif depth < 0:
            finding.summary += f", and there is room for {share}"
            finding.remedies += ["Wait for other pods to end."] * is_possible
        elif is_possible:
            is_roomiest = room >= self._room(depth, self._now)[ever < size].max(initial=0)
            best = "the best" if is_roomiest else "the best that is large enough"
            finding.summary += f", and {best}, {self._path(depth, domain)}, has room for {share}"
            self._add_wait(finding, domain)
        elif not ever.max():
            finding.summary += f", and no {self._level(depth)} can hold any of them"
        else:
            finding.summary += f", and the largest, {self._path(depth, domain)}, can hold only "
            finding.summary += f"{int(ever.max()):,} of {size:,}"
            if self._room(depth, self._copies(self._nodes.allocatable)).max() > ever.max():
                finding.summary += " beside the pods of DaemonSets and other schedulers"
        if depth > self._rule.depth(self._locality.required):
            finding.summary += ". It only prefers that, and settles once corral.topology.wait is up"
        finding.remedies += self._relaxations()
        if depth >= 0 and ever.max():
            more = wording.counted(size - room, "more member")
            finding.remedies.append(f"Add nodes to {self._title(depth, domain)}, for {more}.")
        return finding

    def _need(self) -> str:
        rule, size = self._rule, self._size
        is_whole = size == self._request.size
        members = (
            f"its {wording.counted(size, 'member')}" if is_whole else f"{size:,} of its members"
        )
        needs = [f"one {self._level(rule.required)} for {members}"] * (rule.required >= 0)
        needs += (
            f"one {self._level(at)} for each slice of {n:,}" for at, n in self._slices.items()
        )
        return f"needs {wording.listing(needs)}"

    def _add_wait(self, finding: Finding, best: int) -> None:
        """Name those in the domain that it holds room in, or else in the best."""
        depth, hold = self._rule.required, self._request.hold
        host = hold.members.get(self._batches[0][0]) if hold else None
        domain = self._rule.tree[depth].codes.item(host.row) if host else best
        title = self._title(depth, domain)
        if host:
            finding.summary += (
                f". It holds its place {'there' if domain == best else f'in {title}'}"
            )
        others = Counter(islice(self._occupants(self._mask(depth, domain)), _MOST_PODS_SEEN))
        if names := sorted(name for name, _ in others.most_common(_NAMED)):
            verb = "are" if len(others) > 1 else "is"
            verb = f"there {verb}" if domain != best else verb
            finding.summary += f". In the way {verb} {wording.listing(names, len(others))}"
        finding.remedies.append(f"Wait for room in {title}.")

    def _occupants(self, domain: Mask) -> Iterator[str]:
        """Yield the owner of each pod that has something for lack of which a member stays out."""
        for fit, now, ever in zip(self._fits, self._now, self._ever, strict=True):
            for row in (domain & (now < ever)).nonzero()[0].tolist():
                host, wanted = self._nodes.rows[row], fit.pod.request
                short = [it for it in wanted if host.free(it) < wanted[it] * (int(now[row]) + 1)]
                for pod in host.pods:
                    if pod.hold is not None and is_holding(pod):
                        yield f"the room held for {title_of(pod.hold.owner)}"
                    elif not pod.is_lasting and (not short or pod.spec.request.keys() & short):
                        app = pod.tenant.app if pod.tenant else None
                        yield f"{app.namespace}/{app.id}" if app else f"pod {pod.spec}"

    def _relaxations(self) -> Iterator[str]:
        """Advise only what would give it room at once."""
        rule, source = self._rule, self._locality.source
        required = rule.depth(self._locality.required)
        if rule.required > required and self._has_room(required):
            level = self._level(rule.required)
            yield f"Shorten corral.topology.wait, after which it settles for more than one {level}."
        elif required >= 0:
            level = self._level(required)
            above = next((it for it in range(required - 1, -2, -1) if self._has_room(it)), None)
            if above is not None:
                wider = f", and require one {self._level(above)}" if above >= 0 else ""
                yield f"Prefer one {level} instead of requiring it{wider}: see {source}."
        if self._slices:
            slices, self._slices = self._slices, {}
            if self._has_room(rule.required):
                yield f"Do without slices: see {source}."
            self._slices = slices

    def _has_room(self, depth: int) -> bool:
        is_roomy = self._room(depth, self._now) >= self._size
        return bool(is_roomy.any()) and self._best(depth, is_roomy)[1] >= self._size

    def _best(self, depth: int, among: Mask) -> tuple[int, int]:
        """Return the domain with room for the most members, and how many."""
        room = np.where(among, self._room(depth, self._now), -1)
        most = min(_DOMAINS_TRIED, max(_MOST_TRIED // self._size, 1), np.count_nonzero(among))
        order = (-room).argsort(kind="stable")[:most].tolist()
        is_plain = len(self._fits) == 1 and not self._fits[0].others
        if is_plain or self._size > _MOST_TRIED or room[order[0]] <= 0:
            return order[0], int(room[order[0]])
        # Members that differ, or that have rules about each other, cannot just be counted.
        tried = {it: min(int(room[it]), self._try(self._mask(depth, it))) for it in order}
        return max(tried.items(), key=lambda each: each[1])

    def _try(self, among: Mask) -> int:
        placed = 0
        by_ease = sorted(zip(self._batches, self._ever, strict=True), key=lambda it: it[1].sum())
        with self._evidence.what_if():
            for pod in (pod for batch, _ in by_ease for pod in batch if pod.host is None):
                if host := self._untied(pod).best(among=among, tightest=True):
                    self._evidence.ledger.charge(pod, host)
                    placed += 1
        return placed

    def _room(self, depth: int, copies: list[Column]) -> Column:
        """Return the most members that each domain of a level could take."""
        room = []
        for batch, each in zip(self._batches, copies, strict=True):
            slices = {at: size for at, size in self._slices.items() if len(batch) % size == 0}
            if slices:
                by_domain = self._rule.spans(each, slices).room[max(depth, 0)]
            else:
                by_domain = self._rule.tree[max(depth, 0)].sums(each)
            if depth >= 0:
                by_domain = by_domain * self._rule.tree[depth].is_named
            else:
                by_domain = by_domain.sum(keepdims=True)
            room.append(np.minimum(by_domain, len(batch)))
        total: Column = np.sum(room, axis=0)
        return total

    def _copies(self, available: Available, *kinds: EvictionHelps) -> list[Column]:
        copies = []
        for fit in self._fits:
            is_solitary = fit.pod.constraints.ports or any(any(it.one_per()) for it in fit.others)
            most = np.minimum(copies_by_node(fit, available), 1 if is_solitary else self._size)
            is_apart = not fit.pod.constraints.affinity
            copies.append(most * fit.passing(*kinds) if kinds and is_apart else most)
        return copies

    def _without_work(self, resource: str) -> Column:
        lasting = self._evidence.cluster.lasting.column(resource, self._nodes.size)
        room: Column = (self._nodes.allocatable(resource) - lasting).astype(np.int64)
        return room

    def _untied(self, pod: TrackedPod) -> Fit:
        fit = Fit(self._evidence.cluster, pod.spec)
        fit.others, fit.domains = [it for it in fit.others if it is not fit.domains], None
        return fit

    def _named(self, depth: int) -> Mask:
        level = self._rule.tree[depth]
        return level.is_named[level.codes]

    def _mask(self, depth: int, domain: int) -> Mask:
        return self._rule.tree[depth].codes == domain if depth >= 0 else self._nodes.present

    def _level(self, depth: int) -> str:
        is_node = depth == len(self._rule.labels)
        return "node" if is_node else self._rule.label(depth).rpartition("/")[2]

    def _path(self, depth: int, domain: int) -> str:
        node = self._nodes.rows[self._mask(depth, domain).argmax()].node
        assert node is not None
        if depth == len(self._rule.labels):
            return node.name
        return "/".join(node.labels[label] for label in self._rule.labels[: depth + 1])

    def _title(self, depth: int, domain: int) -> str:
        return f"{self._level(depth)} {self._path(depth, domain)}"
