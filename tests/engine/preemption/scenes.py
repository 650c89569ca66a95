"""Starting points that the tests of preemption share."""

from corral.engine import events
from corral.engine.actions import EvictPod
from corral.model.policies import DisruptionBudget
from corral.model.selectors import Selector
from tests.engine.harness import Harness, queue, tree

DELAY = 30
ENOUGH = DELAY + 5


def cores(count):
    return {"vcore": count}


class Scene(Harness):
    """By default, queue `owner` is guaranteed 8 cores and queue `guest` nothing."""

    def __init__(self, *queues, nodes=1, partition=None, **options):
        queues = queues or (queue("owner", guaranteed=cores(8)), queue("guest"))
        super().__init__(tree(*queues, **(partition or {})), **options)
        self.nodes(nodes)

    def occupy(self, name, count=1, node="n1", queue="root.guest", **settings):
        """Start running pods. Their application's originator has been and gone."""
        self.pod(f"{name}.first", app=name, queue=queue, cpu=0, node=node)
        self.settle()
        pods = self.pods(name, count, node=node, queue=queue, **settings)
        self.settle().delete(f"{name}.first")
        self.settle()
        return pods

    def ask(self, name="ask", queue="root.owner", wait=ENOUGH, **settings):
        self.pod(name, app=name, queue=queue, **settings)
        return self.wait(wait)

    def budget(self, allowed, name="keep", fields=None, **labels):
        selector = Selector.of(labels)
        self.cluster.put_budget(
            DisruptionBudget(
                namespace="team", name=name, selector=selector, allowed=allowed, **fields or {}
            )
        )

    def remove_budget(self, name="keep"):
        del self.cluster.budgets["team", name]
        self.cluster.remove((DisruptionBudget, "team", name), events.BudgetRemoved("team", name))

    def answer_evictions(self, verdict, *, of=None, dry_run=None):
        def intercept(write):
            matches = isinstance(write, EvictPod) and of in (None, write.pod.name)
            return verdict if matches and dry_run in (None, write.dry_run) else None

        self.intercept = intercept

    def victims(self):
        """The application of each evicted pod."""
        return sorted(name.rpartition("-")[0] or name for name in self.evicted)

    def notices(self, name):
        return [each.message for each in self.events(name) if each.reason == "Preempted"]

    def is_stopped_by(self, law, name="ask"):
        assert not self.evicted
        assert name not in self.placed()
        assert "It cannot preempt: " in self.why(name)
        assert law in self.why(name)
        return True
