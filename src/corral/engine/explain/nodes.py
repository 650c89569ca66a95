"""Which filters refuse which nodes, which node comes nearest, and what would open one."""

from collections.abc import Iterator

import numpy as np

from corral.engine.explain import wording
from corral.engine.explain.finding import Finding
from corral.engine.explain.report import Cause, NearestMiss, NodeSurvey, Refusal
from corral.engine.filters.base import Filter, Relief
from corral.engine.filters.fit import MAX_REASONS, Fit, static_filters
from corral.engine.filters.node_affinity import NodeAffinity
from corral.engine.filters.taints import Cordon, Taints
from corral.engine.nodes.table import Host, Mask
from corral.engine.pods import BINDING, BOUND

_IN_SUMMARY = 3
_CURES: dict[type[Filter], str] = {
    Cordon: "Uncordon a node",
    Taints: "Add a toleration",
    NodeAffinity: "Change its node selector or affinity, or label a node",
}


def no_node(fit: Fit) -> Finding:
    """Explain a pod that fits nowhere."""
    nodes = fit.cluster.nodes
    if not nodes.count:
        summary = "It waits for a node: the cluster has none."
        survey = NodeSurvey(0, 0, [], None)
        return Finding(Cause.NODES, summary, ["Add a node."], nodes=survey, seeks_room=True)
    jury = _Jury(fit)
    survey = jury.survey()
    largest = sorted(survey.refusals, key=lambda each: -each.count)
    parts = [wording.nodes_that(each.count, each.reason) for each in largest[:_IN_SUMMARY]]
    if more := len(largest[_IN_SUMMARY:]):
        parts.append(wording.count(more, "other reason"))
    summary = f"It fits on no node: {'; '.join(parts)}."
    return Finding(Cause.NODES, summary, list(jury.remedies()), nodes=survey, seeks_room=True)


def survey_nodes(fit: Fit) -> NodeSurvey:
    return _Jury(fit).survey()


class _Jury:
    """Each filter's verdict on every node, whatever the other filters say."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self._nodes = nodes = fit.cluster.nodes
        rules = (*static_filters(nodes, fit.pod.constraints.node_rules), *fit.others)
        self._refused: dict[Filter, Mask] = {}
        for each in (*rules, fit.room):
            passed = nodes.present.copy()
            each.narrow(passed)
            self._refused[each] = nodes.present & ~passed
        self._votes = np.sum(list(self._refused.values()), axis=0)
        self._lasting_votes = np.sum(
            [self._refused[each] for each in rules if each.relief is Relief.NONE], axis=0
        )
        self._eligible: Mask = nodes.present & (self._lasting_votes == 0)
        self._large_enough = fit.room.large_enough()
        self._fitting = int(np.count_nonzero(nodes.present & (self._votes == 0)))
        self._nearest = None if self._fitting or not nodes.count else self._find_nearest()

    def survey(self) -> NodeSurvey:
        refusals = [
            Refusal(number, reason, each.relief is Relief.NONE)
            for each, reasons in self._fit.verdicts()
            for reason, number in _commonest(reasons)[:MAX_REASONS]
        ]
        nearest = self._describe(self._nearest) if self._nearest else None
        return NodeSurvey(self._nodes.count, self._fitting, refusals, nearest)

    def remedies(self) -> Iterator[str]:
        fit, host = self._fit, self._nearest
        could_ever_fit = bool((self._eligible & self._large_enough).any())
        if could_ever_fit and host and (short := fit.room.shortfall(host)):
            yield f"Wait for pods to end: node {host.name} needs {wording.amounts(short)} freed."
        if not could_ever_fit:
            yield from self._too_large()
        for each, refused in self._refused.items():
            if each is not fit.room and (reasons := each.explain(refused & (self._votes == 1))):
                reason, number = _commonest(reasons)[0]
                cure = _CURES.get(type(each)) or (
                    "Relax this rule"
                    if each.relief is Relief.NONE
                    else "Wait for other pods to end, or relax this rule"
                )
                yield f"{cure}: {wording.nodes_that(number, reason)}, and would otherwise take it."
        suits = " that its rules allow," if (self._nodes.present & ~self._eligible).any() else ""
        yield f"Add a node{suits} with room for {wording.amounts(fit.pod.request)}."

    def _too_large(self) -> Iterator[str]:
        if not self._eligible.any():
            return
        node = "node" if (self._eligible == self._nodes.present).all() else "node that it may use"
        for resource, wanted in self._fit.pod.request.items():
            most = int(self._nodes.allocatable(resource)[self._eligible].max())
            if not most:
                yield f"Check its request: no {node} has any {resource}."
            elif most < wanted:
                asked, has = wording.amount(resource, wanted), wording.amount(resource, most)
                yield f"Ask for less {resource} than {asked}: the largest {node} has {has}."

    def _find_nearest(self) -> Host:
        """Prefer a node where waiting is enough, then few objections, then a small gap."""
        nodes = self._nodes
        gap = np.zeros(nodes.size)
        for resource, wanted in self._fit.pod.request.items():
            gap += np.maximum(1 - nodes.free(resource) / float(wanted), 0)
        hopeless = self._lasting_votes + ~self._large_enough
        host: Host = nodes.rows[np.lexsort((gap, self._votes, hopeless, ~nodes.present))[0]]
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
            figures = [wording.amount(resource, each) for each in (free, wanted)]
            reasons.append(f"has {resource} {figures[0]} free of the {figures[1]} needed")
        promised = [str(pod.spec) for pod in host.pods if pod.state not in (BINDING, BOUND)]
        if short and promised:
            reasons.append(f"holds room for {wording.listing(promised[:2], len(promised))}")
        return NearestMiss(host.name, short, reasons)


def _commonest(reasons: dict[str, int]) -> list[tuple[str, int]]:
    return sorted(reasons.items(), key=lambda item: (-item[1], item[0]))
