"""Pods that stop at once, so that a limit is exactly when their room is free."""

from msgspec.structs import replace

from tests.engine.harness import Harness, gang, task_group

HOUR = 3600


class Busy(Harness):
    def pod(self, name, **settings):
        created = super().pod(name, **{"app": name, **settings})
        self.change(name, grace=0.0)
        return created

    def occupy(self, *limits, cpu=4, **settings):
        """Add a node for each limit, with a pod that runs for so long. None leaves it empty."""
        for number, limit in enumerate(limits, 1):
            self.node(f"n{number}")
            if limit is not None:
                timing = {"started": self.now, "limit": limit, "duration": limit} | settings
                self.pod(f"old{number}", node=f"n{number}", cpu=cpu, user="olga", **timing)
        self.zero = self.now
        return self.settle()

    def job(self, name, size, *, cpu=4, **settings):
        spec = gang(task_group("all", size, cpu=cpu))
        self.pods(name, size, cpu=cpu, gang=spec, task_group="all", **settings)
        return self.settle()

    def maintain(self, node, seconds):
        when = None if seconds is None else self.now + seconds
        self.cluster.put_node(replace(self.cluster.nodes[node], goes_away=when))
        return self.settle()

    def forecast(self, name):
        return self.view.forecast(self.view.pods[self.get(name).uid])

    def start_of(self, name):
        """Return the expected start, in seconds after the cluster was filled."""
        start = self.forecast(name).start
        return None if start is None else round(start - self.zero)

    def held_nodes(self):
        return sorted(host.name for hold in self.view.holds() for host in hold.members.values())

    def until(self, seconds):
        return self.wait(self.zero + seconds - self.now)

    def runs(self, name):
        return (pod := self.get(name)) is not None and pod.node is not None
