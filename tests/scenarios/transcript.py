"""Plays a transcript: commands above each line of dashes, and the scheduler's writes below it.

Each `do_*` method is a command. Its words are its arguments, and `key=value` its keywords. The
cluster comes to rest after a step's last command, and time passes only in `wait`.
"""

from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from corral.engine import actions
from corral.engine.events import Outcome
from corral.model.constraints import Claim, Constraints
from corral.model.policies import DisruptionBudget
from corral.model.selectors import Selector
from corral.model.volumes import StorageClass, Volume, VolumeClaim
from tests.engine.gangs.jobs import Gangs
from tests.engine.harness import queue, selecting, term, tree
from tests.storm import insides

TRANSCRIPTS = sorted(Path(__file__).parent.glob("*.txt"))
_DASHES = "\n----"
_WRITES = {"bind": actions.BindPod, "evict": actions.EvictPod}


def replay(text):
    """Return a transcript with what the engine does now below each line of dashes."""
    player, steps = Player(), []
    for step in text.strip().split("\n\n"):
        commands = step.partition(_DASHES)[0]
        steps.append("\n".join([commands + _DASHES, *player.run(commands)]))
    return "\n\n".join(steps) + "\n"


class Player:
    def __init__(self):
        self._sim = Gangs()
        self._queues = {}
        self._lines = []

    def run(self, commands):
        for line in commands.splitlines():
            if not line.startswith("#"):
                name, *words = line.split()
                pairs = (word.split("=", 1) for word in words if "=" in word)
                getattr(self, f"do_{name.replace('-', '_')}")(
                    *(_value(word) for word in words if "=" not in word),
                    **{key.replace("-", "_"): _value(value) for key, value in pairs},
                )
        self.do_wait(0)
        lines, self._lines = self._lines, []
        return lines

    def do_add_queue(self, path, guaranteed=None, max=None, apps=0, user_max=None):
        """Amounts are in cores."""
        limits = [{"users": ["*"], "maxresources": _cores(user_max)}] if user_max else []
        settings = {"guaranteed": _cores(guaranteed), "max": _cores(max)}
        self._queues[path] = {**settings, "maxapplications": apps, "limits": limits}
        self._sim.configure(tree(*self._children("")))

    do_change_queue = do_add_queue

    def do_add_node(self, *names, cpu=4, **labels):
        for name in names:
            self._sim.node(name, cpu=cpu, labels=labels)

    def do_add_pod(self, name, **settings):
        self._sim.pod(name, **{"app": name, **self._settings(**settings)})

    def do_add_pods(self, prefix, count, **settings):
        self._sim.pods(prefix, count, **self._settings(**settings))

    def do_add_gang(self, name, size, style="Soft", **settings):
        self._sim.job(name, size, hard=style == "Hard", **self._settings(**settings))

    def do_add_driver(self, name, executors, **settings):
        self._sim.driver(name, executors, **self._settings(**settings))

    def do_add_executors(self, driver, count, **settings):
        self._sim.executors(driver, count, **self._settings(**settings))

    def do_add_pod_group(self, name, minimum):
        self._sim.pod_group(name, minimum)

    def do_set_budget(self, role, allowed):
        selector = Selector.of({"role": role})
        budget = DisruptionBudget(namespace="team", name=role, selector=selector, allowed=allowed)
        self._sim.cluster.put_budget(budget)

    def do_add_volume(self, name, node):
        where = (Selector.of({"host": node}),)
        self._sim.cluster.storage.put(Volume(name=name, storage_class="local", affinity=where))

    def do_add_claim(self, name, provisioner=None, takes=0):
        """Its class waits for a consumer. The claim is bound `takes` seconds after a write."""
        storage = self._sim.cluster.storage
        kind = StorageClass(name=provisioner or "local", waits_for_consumer=True)
        storage.put(replace(kind, provisioner=provisioner) if provisioner else kind)
        storage.put(VolumeClaim(name=name, namespace="team", storage_class=kind.name))
        storage.delay = takes

    def do_finish(self, *names):
        self._sim.finish(*names)

    def do_delete(self, *names):
        self._sim.delete(*names)

    def do_answer_next(self, write, outcome):
        """The server does not perform the next write of this kind, and answers with `outcome`."""
        self._sim.answer(_WRITES[write], Outcome[outcome.upper()], times=1)

    def do_restart(self):
        self._sim.restart()

    def do_wait(self, seconds):
        sim = self._sim.wait(seconds)
        lines = filter(None, map(_describe, sim.actions))
        # The order within a run of equal writes is no promise.
        for _, run in groupby(lines, key=lambda line: line.split()[0]):
            self._lines += sorted(run)
        sim.actions.clear()

    def do_why(self, name):
        self.do_wait(0)
        sim, pod = self._sim, self._sim.get(name)
        cause = insides.explanation(sim.engine, pod.uid, sim.now).cause
        self._lines.append(f"waiting {name} cause={cause} condition={pod.condition.reason}")

    def _children(self, parent):
        return [
            queue(path.rpartition(".")[2], *self._children(path), **settings)
            for path, settings in self._queues.items()
            if path.rpartition(".")[0] == parent
        ]

    def _settings(self, queue=None, role=None, claim=None, apart=None, near=None, **settings):
        """`apart` and `near` are topology keys, for affinity among pods of the same `role`."""
        daemon_of = settings.pop("daemon_of", None)
        rules = replace(
            selecting(host=daemon_of) if daemon_of else Constraints(),
            claims=(Claim(claim),) if claim else (),
            affinity=(term(near, role=role),) if near else (),
            anti_affinity=(term(apart, role=role),) if apart else (),
        )
        return {
            "queue": f"root.{queue}" if queue else "",
            "labels": {"role": role} if role else None,
            "constraints": rules,
            "required_node": daemon_of,
            **settings,
        }


def _value(word):
    return int(word) if word.removeprefix("-").isdigit() else word


def _cores(count):
    return {"vcore": count} if count else None


def _describe(action):
    match action:
        case actions.BindPod():
            return f"bind {_name(action.pod)} node={action.node}"
        case actions.CreatePlaceholder():
            return f"create {_name(action.pod)}"
        case actions.DeletePod():
            return f"delete {_name(action.pod)}"
        case actions.EvictPod():
            return f"{'dry-run-evict' if action.dry_run else 'evict'} {_name(action.pod)}"
        case actions.FailPod():
            return f"fail {_name(action.pod)} reason={action.reason}"
        case actions.ClaimVolume():
            return f"claim-volume {action.volume.name} claim={action.claim.name}"
        case actions.SelectNode():
            return f"provision {action.claim.name} node={action.node}"
    return None


def _name(pod):
    return f"placeholder({pod.submission.task_group})" if pod.submission.placeholder else pod.name
