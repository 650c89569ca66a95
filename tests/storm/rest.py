"""What must hold once the faults have stopped, judged from the simulated cluster's objects."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from corral.model.pods import Phase
from corral.model.volumes import StorageClass, Volume, VolumeClaim
from tests.engine.nodes.oracle import Oracle
from tests.storm import insides
from tests.storm.witness import application_of, gang_of, is_placeholder


class Rest:
    def __init__(self, cluster, witness):
        self.cluster, self.engine = cluster, witness.engine
        self.limits, self.history = witness.limits, witness.history
        self.live = [pod for pod in cluster.pods.values() if not pod.ended]
        self.waiting = [pod for pod in self.live if not (pod.node or pod.gated)]
        self.rooms = insides.rooms(witness.engine)
        self.queues = {pod.uid: insides.queue_of(witness.engine, pod.uid) for pod in self.live}
        self.kept = insides.kept_quota(witness.engine)
        self.queues |= {room.pod.uid: room.queue for room in self.rooms + self.kept}
        self.minimums = witness.minimums
        self.gangs = defaultdict(list)
        for pod in self.live:
            if gang_of(pod) and not (is_placeholder(pod) or pod.gated or pod.deleted_at):
                self.gangs[gang_of(pod)].append(pod)

    def check(self):
        for pod in self.waiting:
            assert self.queues[pod.uid], f"{pod} is in no queue"
            assert pod.condition or is_placeholder(pod), f"{pod} is not told why it waits"
            found = insides.explanation(self.engine, pod.uid, self.cluster.now)
            assert found.cause != "turn", f"{pod} waits, and is told that it is about to be tried"
            if not gang_of(pod):
                assert not self._could_start([pod]), f"{pod} could run"
        for name, members in self.gangs.items():
            self._check_gang(name, members)
        self._check_rooms()
        self._check_placeholders()

    def _check_gang(self, name, members):
        lacking = self._lacking(name, members)
        waiting = [pod for pod in members if not pod.node]
        is_running = len(waiting) < len(members)
        if is_running and (members[0].submission.task_group or not lacking):
            for pod in waiting:
                assert not self._could_start([pod]), f"{pod} could join its gang"
        elif lacking and any(pod in waiting for pod in lacking):
            assert not self._could_start(lacking, name), f"gang {name} could start"

    def _lacking(self, name, members):
        """The oldest members that would complete a gang, and stand-ins for absent ones."""
        first, spec = members[0], self.history.specs.get(name)
        if not first.submission.task_group:
            missing = self.minimums[name] - sum(bool(pod.node) for pod in members)
            waiting = [pod for pod in members if not pod.node]
            return waiting[:missing] if 0 < missing <= len(waiting) else []
        lacking = []
        for group in spec.groups if spec else ():
            present = [pod for pod in members if pod.submission.task_group == group.name]
            lacking += present[: group.min_member]
            shape = {"request": group.request, "constraints": group.constraints}
            absent = replace(first, uid=f"absent-{name}", labels=group.labels, node=None, **shape)
            self.queues[absent.uid] = self.queues[first.uid]
            lacking += [absent] * (group.min_member - len(present))
        return lacking

    def _check_rooms(self):
        """Room is set aside only for what waits, and no two waiting gangs share a node."""
        waiting = {pod.uid for pod in self.waiting}
        is_busy = any(pod.node and not is_placeholder(pod) for pod in self.live)
        assert is_busy or not self.rooms, f"an idle cluster keeps room for {self.rooms[0].pod}"
        holders = defaultdict(set)
        for pod, node, _ in self.rooms:
            name = gang_of(pod)
            is_awaited = pod.uid in waiting or name in self.gangs or self._awaits_retry(name)
            assert is_awaited, f"{node} keeps room for {pod}"
            if name and name not in self.history.started:
                holders[node].add(name)
        assert all(len(each) == 1 for each in holders.values()), f"rivals hold room: {holders}"

    def _awaits_retry(self, name):
        """A gang whose other members have succeeded keeps its last one's place for five minutes."""
        phases = {pod.phase for pod in self.cluster.pods.values() if name and gang_of(pod) == name}
        return Phase.SUCCEEDED in phases and self.cluster.now < self.history.lost.get(name, 0) + 300

    def _check_placeholders(self):
        seats = Counter(
            (gang_of(pod), pod.submission.task_group) for pod in self.live if is_placeholder(pod)
        )
        for (name, group), number in seats.items():
            minimums = {each.name: each.min_member for each in self.history.specs[name].groups}
            assert number <= minimums[group], f"{name} has too many placeholders"
            assert name in self.gangs, f"orphans of {name}"

    def _could_start(self, pods, gang=None):
        """Whether there is quota and a node for each, beside all that others run or hold."""
        own = {pod.uid for pod in pods}
        running = [pod for pod in self.live if pod.node]
        held = [
            replace(pod, node=node, phase=Phase.RUNNING)
            for pod, node, _ in self.rooms
            if pod.uid not in own and not (gang and gang_of(pod) == gang)
        ]
        if gang:
            running = [p for p in running if not (is_placeholder(p) and gang_of(p) == gang)]
        kept = [
            it.pod
            for it in self.kept
            if it.pod.uid not in own and not (gang and gang_of(it.pod) == gang)
        ]
        return self._is_within_limits(pods, running + held + kept) and self._place(
            pods, running, held
        )

    def _is_within_limits(self, pods, others):
        # A user's slot in an application lasts until the application's last pod has ended.
        idle = [
            replace(pod, submission=replace(pod.submission, identity=who))
            for pod in self.live
            if pod.submission
            for who in self.history.ran[application_of(pod)]
        ]
        running = [pod for pod in self.live if pod.node]
        for limit in (limit for pod in pods for limit in self._limits_of(pod)):
            users = self._under(limit, [*pods, *others])
            for resource, most in limit.most.items():
                if sum(pod.request.get(resource, 0) for pod in users) > most:
                    return False
            is_new = self._applications(limit, pods) - self._applications(limit, running)
            if is_new and 0 < limit.applications < len(self._applications(limit, users + idle)):
                return False
        return True

    def _limits_of(self, pod):
        return self.limits.possible(pod, self.queues[pod.uid]) if pod.submission else []

    def _under(self, limit, pods):
        return [pod for pod in pods if any(it.title == limit.title for it in self._limits_of(pod))]

    def _applications(self, limit, pods):
        return {(application_of(p), self.queues[p.uid]) for p in self._under(limit, pods)}

    def _place(self, pods, running, held):
        """Try every order and every node. A node must do with the held room, and without it."""
        if not pods:
            return True
        nodes = self.cluster.nodes
        with_held, without = Oracle(nodes, running + held, {}), Oracle(nodes, running, {})
        kinds = {(pod.request, pod.constraints, pod.labels): n for n, pod in enumerate(pods)}
        return any(
            self._place(pods[:n] + pods[n + 1 :], [*running, replace(pods[n], node=node)], held)
            for n in kinds.values()
            for node in sorted(with_held.feasible(pods[n]) & without.feasible(pods[n]))
            if self._ends_in_time(pods[n], nodes[node])
            if all(self._can_mount(each.name, nodes[node]) for each in pods[n].constraints.claims)
        )

    def _ends_in_time(self, pod, node):
        """Only a limit makes that certain, and a member that is absent has none."""
        if node.goes_away is None or pod.submission.required_node:
            return True
        limit = None if pod.uid.startswith("absent") else pod.limit
        return limit is not None and self.cluster.now + limit + pod.grace <= node.goes_away

    def _can_mount(self, name, node):
        storage = self.cluster.storage
        claim = storage.get(VolumeClaim, f"team/{name}")
        if claim.volume:
            volumes = [storage.get(Volume, claim.volume)]
        elif storage.get(StorageClass, claim.storage_class).provisions:
            return claim.selected_node in ("", node.name)
        else:
            volumes = [
                each
                for each in storage.objects.values()
                if isinstance(each, Volume) and each.storage_class == claim.storage_class
                if each.claim is None
            ]
        return any(term.matches(node.labels) for volume in volumes for term in volume.affinity)
