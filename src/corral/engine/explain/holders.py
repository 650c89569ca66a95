"""Naming the request whose hold is all that keeps a pod off a node."""

from corral.engine.explain import wording
from corral.engine.explain.evidence import Evidence
from corral.engine.explain.finding import Finding
from corral.engine.explain.report import Cause
from corral.engine.rules.fit import Fit
from corral.engine.state.gangs import title_of
from corral.engine.state.holds import SOFT, Hold
from corral.engine.state.nodes.table import Host
from corral.model.resources import total

MAX_EXAMINED = 1000


def holder_in_the_way(evidence: Evidence, fit: Fit) -> tuple[Hold, Host] | None:
    """Return a hold without which a pod would fit now, and the node where it would."""
    hosts = dict.fromkeys(host for hold in evidence.holds.all for host in hold.members.values())
    for host in list(hosts)[:MAX_EXAMINED]:
        members = dict(evidence.holds.on(host)) if fit.static[host.row] else {}
        held = total(pod.spec.request for pod in members)
        if members and all(
            held.get(name, 0) >= gap for name, gap in fit.room.shortfall(host).items()
        ):
            with evidence.what_if(without=members):
                if fit.allows(host):
                    return next(iter(members.values())), host
    return None


def held_room(finding: Finding, hold: Hold, host: Host, fit: Fit) -> None:
    """Correct the finding for a pod that fits nowhere. No pod's end would free that room."""
    holder = title_of(hold.owner)
    finding.cause = Cause.HELD
    finding.summary = f"It would fit on node {host.name}, but that room is held for {holder}."
    finding.remedies = [
        f"Wait for room on another node, or for {holder} to end or give the room up.",
        *([f"Give it a higher priority than {holder}."] if hold.strength is SOFT else []),
        f"Add a node with room for {wording.quantities(fit.pod.request)}.",
    ]


def held_quota(limit: str, holder: str) -> Finding:
    summary = f"It waits for quota: what {limit} has left is held for {holder}."
    remedies = [
        f"Wait for {holder} to start, and then for pods of {limit} to end.",
        f"Give it a higher priority than {holder}, or raise the maximum of {limit}.",
    ]
    return Finding(Cause.HELD, summary, remedies, seeks_room=True)
