"""Kubernetes' placement rules at their plainest: loops over pods, and nothing remembered."""

from corral.model.nodes import Taint


class Oracle:
    def __init__(self, nodes, pods, namespace_labels):
        self.nodes = nodes
        self.namespace_labels = namespace_labels
        self.placed = [(p, nodes[p.node]) for p in pods if p.node in nodes and not p.ended]

    def feasible(self, pod):
        rules = (self._room, self._open, self._selected, self._near, self._apart, self._spread)
        return {name for name, node in self.nodes.items() if all(r(pod, node) for r in rules)}

    def _room(self, pod, node):
        here = [other for other, its_node in self.placed if its_node is node]
        return all(
            sum(each.request.get(name, 0) for each in (pod, *here)) <= node.allocatable.get(name, 0)
            for name in pod.request
        ) and not any(
            (mine.port, mine.protocol) == (theirs.port, theirs.protocol)
            and (mine.address == theirs.address or "0.0.0.0" in (mine.address, theirs.address))
            for mine in pod.constraints.ports
            for other in here
            for theirs in other.constraints.ports
        )

    def _open(self, pod, node):
        cordon = [Taint("node.kubernetes.io/unschedulable")] * node.cordoned
        return _tolerates(pod, (*node.taints, *cordon))

    def _selected(self, pod, node):
        rules = pod.constraints.node_rules
        return rules.selector.matches(node.labels) and (
            rules.affinity is None or any(term.matches(node.labels) for term in rules.affinity)
        )

    def _covers(self, term, pod):
        query = term.pods
        return query.selector.matches(pod.labels) and (
            pod.namespace in query.namespaces
            or query.namespace_selector.matches(self.namespace_labels.get(pod.namespace, {}))
        )

    def _near(self, pod, node):
        terms = pod.constraints.affinity
        keys = [term.topology_key for term in terms]
        homes = [its for other, its in self.placed if all(self._covers(t, other) for t in terms)]
        if any(key not in node.labels for key in keys):
            return False
        if not any(key in home.labels for key in keys for home in homes):
            return all(self._covers(term, pod) for term in terms)
        return all(any(_together(key, node, home) for home in homes) for key in keys)

    def _apart(self, pod, node):
        return not any(
            self._covers(term, target) and _together(term.topology_key, node, its_node)
            for other, its_node in self.placed
            for owner, target in ((pod, other), (other, pod))
            for term in owner.constraints.anti_affinity
        )

    def _spread(self, pod, node):
        keys = {rule.topology_key for rule in pod.constraints.spread}
        if not keys <= node.labels.keys():
            return False
        for rule in pod.constraints.spread:
            counts = {}
            for each in self.nodes.values():
                if (
                    keys <= each.labels.keys()
                    and (self._selected(pod, each) or not rule.honour_affinity)
                    and (_tolerates(pod, each.taints) or not rule.honour_taints)
                ):
                    domain = each.labels[rule.topology_key]
                    counts[domain] = counts.get(domain, 0) + self._peers(pod, rule, each)
            fewest = min(counts.values()) if len(counts) >= rule.min_domains else 0
            here = counts.get(node.labels[rule.topology_key], 0)
            if here + rule.selector.matches(pod.labels) - fewest > rule.max_skew:
                return False
        return True

    def _peers(self, pod, rule, node):
        return sum(
            its_node is node
            and other.namespace == pod.namespace
            and other.deleted_at is None
            and bool(rule.selector.requirements)
            and rule.selector.matches(other.labels)
            for other, its_node in self.placed
        )


def _together(key, first, second):
    return key in first.labels and first.labels[key] == second.labels.get(key)


def _tolerates(pod, taints):
    return all(
        any(each.tolerates(taint) for each in pod.constraints.node_rules.tolerations)
        for taint in taints
        if taint.effect != "PreferNoSchedule"
    )
