"""Which filters refuse which nodes, which node comes nearest, and what would open one."""

from collections.abc import Iterator

import numpy as np

from corral.engine.explain import wording
from corral.engine.explain.conditions import MAX_REASONS
from corral.engine.explain.finding import Finding
from corral.engine.explain.report import Cause, NearestMiss, NodeSurvey, Refusal
from corral.engine.rules.base import EvictionHelps, Filter
from corral.engine.rules.fit import Fit
from corral.engine.rules.static import static_filters
from corral.engine.state.gangs import Phase, title_of
from corral.engine.state.holds import is_holding
from corral.engine.state.nodes.table import Host, Mask
from corral.engine.state.pods import BINDING, BOUND, WAITING, TrackedPod

WAIT = "Wait for pods on node"
ADD_A_NODE = "Add a node"
_IN_SUMMARY = 3


def no_node(fit: Fit, reserved: Host | None = None) -> Finding:
    """Explain a pod that fits nowhere. A node that is reserved for it is the nearest miss."""
    nodes = fit.cluster.nodes
    if not nodes.count:
        summary = "It waits for a node: the cluster has none."
        survey = NodeSurvey(0, 0, [], None)
        return Finding(Cause.NODES, summary, ["Add a node."], nodes=survey, hopeless=True)
    verdicts = _Verdicts(fit, reserved)
    survey = verdicts.survey()
    summary, remedies = (
        f"It fits on no node: {verdicts.summary(survey)}.",
        list(verdicts.remedies()),
    )
    return Finding(
        Cause.NODES, summary, remedies, nodes=survey, seeks_room=True, hopeless=verdicts.hopeless
    )


def survey_nodes(fit: Fit) -> NodeSurvey:
    return _Verdicts(fit).survey()


class _Verdicts:
    """Each filter's verdict on every node, whatever the other filters say."""

    def __init__(self, fit: Fit, reserved: Host | None = None) -> None:
        self._fit = fit
        self._nodes = nodes = fit.cluster.nodes
        rules = (*static_filters(nodes, fit.pod.constraints.node_rules), *fit.others)
        self._refused: dict[Filter, Mask] = {}
        for each in (*rules, fit.room):
            passed = nodes.present.copy()
            each.narrow(passed)
            self._refused[each] = nodes.present & ~passed
        self._objections = np.sum(list(self._refused.values()), axis=0)
        self._lasting_objections = np.sum(
            [self._refused[each] for each in rules if each.eviction_helps is EvictionHelps.NEVER],
            axis=0,
        )
        self._eligible: Mask = nodes.present & (self._lasting_objections == 0)
        self._large_enough = fit.room.large_enough()
        self.hopeless = not (self._eligible & self._large_enough).any()
        self._fitting = int(np.count_nonzero(nodes.present & (self._objections == 0)))
        is_miss = nodes.count and not self._fitting
        self._nearest = (reserved or self._find_nearest()) if is_miss else None

    def survey(self) -> NodeSurvey:
        refusals = [
            Refusal(number, reason, each.eviction_helps is EvictionHelps.NEVER)
            for each, reasons in self._fit.verdicts()
            for reason, number in _commonest(reasons)[:MAX_REASONS]
        ]
        nearest = self._describe(self._nearest) if self._nearest else None
        return NodeSurvey(self._nodes.count, self._fitting, refusals, nearest)

    def summary(self, survey: NodeSurvey) -> str:
        """Name the commonest refusals. Lasting ones count only if waiting cannot help."""
        if not (self._nodes.present & self._large_enough).any():
            return "none is large enough, even when empty"
        room = self._fit.room
        counts = {
            each.reason: each.count for each in survey.refusals if self.hopeless or not each.lasting
        }
        short = [name for name in sorted(room.request) if counts.pop(room.describe(name), 0)]
        if short:
            full = int(np.count_nonzero(self._refused[room] & self._eligible))
            counts[room.describe(wording.listing(short, word="or"))] = full
        largest = _commonest(counts)
        parts = [wording.nodes_that(number, reason) for reason, number in largest[:_IN_SUMMARY]]
        if more := len(largest[_IN_SUMMARY:]):
            parts.append(wording.counted(more, "other reason"))
        barred = survey.total - int(np.count_nonzero(self._eligible))
        if barred and not self.hopeless:
            parts.append(f"it may not use the other {barred:,}")
        return "; ".join(parts)

    def remedies(self) -> Iterator[str]:
        fit, host = self._fit, self._nearest
        lone, outcome = self._objections == 1, "would otherwise take it"
        if self.hopeless:
            yield from self._too_large()
            # A rule must be relaxed in any case, so nodes that are only full for now count too.
            lone, outcome = (
                (self._lasting_objections == 1) & self._large_enough,
                "would otherwise suit it",
            )
        elif host and any(map(is_holding, host.pods)):
            yield f"{WAIT} {host.name} to end, and for those that hold room there to have theirs."
        elif host and (short := fit.room.shortfall(host)):
            yield f"{WAIT} {host.name} to free {wording.quantities(short)}."
        for each, refused in self._refused.items():
            if each is fit.room or (
                self.hopeless and each.eviction_helps is not EvictionHelps.NEVER
            ):
                continue
            if reasons := each.explain(refused & lone):
                reason, number = _commonest(reasons)[0]
                cure = each.remedy or (
                    "Relax this rule"
                    if each.eviction_helps is EvictionHelps.NEVER
                    else "Wait for other pods to end, or relax this rule"
                )
                yield f"{cure}: {wording.nodes_that(number, reason)}, and {outcome}."
        suits = " that its rules allow," if (self._nodes.present & ~self._eligible).any() else ""
        yield f"{ADD_A_NODE}{suits} with room for {wording.quantities(fit.pod.request)}."

    def _too_large(self) -> Iterator[str]:
        if not self._eligible.any():
            return
        node = "node" if (self._eligible == self._nodes.present).all() else "node that it may use"
        for resource, wanted in self._fit.pod.request.items():
            most = int(self._nodes.allocatable(resource)[self._eligible].max())
            if not most:
                yield f"Check its request: no {node} has any {resource}."
            elif most < wanted:
                asked, has = wording.quantity(resource, wanted), wording.amount(resource, most)
                yield f"Ask for less than {asked}: the largest {node} has {has}."

    def _find_nearest(self) -> Host:
        """Prefer a node where waiting is enough, then few objections, then a small gap."""
        nodes = self._nodes
        gap = self._fit.room.gaps()
        hopeless = self._lasting_objections + ~self._large_enough
        host: Host = nodes.rows[np.lexsort((gap, self._objections, hopeless, ~nodes.present))[0]]
        return host

    def _describe(self, host: Host) -> NearestMiss:
        room = self._fit.room
        only = np.zeros(self._nodes.size, dtype=np.bool_)
        only[host.row] = True
        reasons = [
            wording.singular(reason)
            for each, refused in self._refused.items()
            if each is not room and refused[host.row]
            for reason in each.explain(only)
        ]
        short = room.shortfall(host)
        for resource in short:
            free, wanted = max(host.free(resource), 0), room.request[resource]
            has, needs = wording.quantity(resource, free), wording.amount(resource, wanted)
            has = has if free else f"no {'CPU' if resource == 'cpu' else resource}"
            reasons.append(f"has {has} free, of {needs} needed")
        unbound = [pod for pod in host.pods if pod.state not in (BINDING, BOUND)]
        # Only a trial charges a waiting pod in full, as it tries a gang's members one by one.
        on_trial = [pod for pod in unbound if pod.state is WAITING and not pod.room_only]
        promised = list({_claimant(pod): None for pod in unbound if pod not in on_trial})
        if short and promised:
            reasons.append(f"holds room for {wording.listing(promised[:2], len(promised))}")
        if short and on_trial:
            reasons.append("would have other members of the gang")
        return NearestMiss(host.name, short, reasons)


def _claimant(pod: TrackedPod) -> str:
    """A gang's stand-ins may exist nowhere but in the ledger, so their names would puzzle."""
    if pod.virtual and pod.role is None and pod.tenant is not None:
        return title_of(pod)
    gang = pod.role.gang if pod.role else None
    return gang.title if gang and gang.phase is not Phase.RUNNING else str(pod.spec)


def _commonest(reasons: dict[str, int]) -> list[tuple[str, int]]:
    return sorted(reasons.items(), key=lambda item: (-item[1], item[0]))
