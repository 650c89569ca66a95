"""The tree of queues: built from the configuration, extended by placement rules.

A queue's settings are always worked out afresh from the configuration and the namespaces,
never patched, so that a reload gives what a restart would.
"""

from collections.abc import Callable

from corral.config.properties import QueueProperties, inherit, interpret
from corral.config.values import QueueConfig, Template
from corral.engine.state.controls import Controls
from corral.engine.state.queues.limits import link_quotas
from corral.engine.state.queues.past_use import PastUse
from corral.engine.state.queues.queue import RECOVERY_PATH, Priorities, Queue
from corral.engine.state.queues.quotas import Account
from corral.model.controls import Control, Verb
from corral.model.pods import Identity
from corral.model.policies import Namespace
from corral.model.resources import Amounts, add

_NO_TEMPLATE = Template()


class QueueTree:
    def __init__(
        self,
        namespaces: dict[str, Namespace],
        past_use: PastUse,
        changed: Callable[[Queue], None],
        removed: Callable[[Queue], None],
    ) -> None:
        self.past_use = past_use
        self.controls = Controls()
        self.root = Queue("root", None, past_use)
        self.queues: dict[str, Queue] = {"root": self.root}
        self._namespaces = namespaces
        self._changed = changed
        self._removed = removed
        self.relimited: dict[Queue, None] = {}
        """Dynamic queues whose limits have changed. The inventory empties it."""

    def configure(self, root: QueueConfig) -> None:
        """Take on a new configuration, and recompute all that depends on it."""
        self._merge(self.root, root)
        for queue in reversed(list(self.root.walk())):
            self._remove_if_spent(queue)
        queues = list(self.root.walk())
        for queue in queues:
            self._settle(queue)
            queue.member_quotas.clear()
        for queue in reversed(queues):
            queue.priorities = Priorities()
            for child in queue.children.values():
                queue.priorities.swap(None, child.priority)
            for app in queue.applications:
                queue.priorities.swap(None, app.priorities.highest)
            queue.update_priority()
            for account in queue.accounts.values():
                _relink(account)
        self.past_use.configure(self)

    def ensure(self, path: str) -> Queue:
        """Return the leaf at `path`, creating it and its ancestors as dynamic queues."""
        queue = self.root
        _, *names = path.split(".")
        for depth, name in enumerate(names, start=1):
            if name not in queue.children:
                child = self._add(name, queue)
                child.is_leaf = depth == len(names)
                self._settle(child)
            queue = queue.children[name]
        return queue

    def properties_at(self, path: str) -> QueueProperties:
        """Return a leaf's properties, or those that it would be created with."""
        if leaf := self.queues.get(path):
            return leaf.properties
        while path not in self.queues:
            path = path.rpartition(".")[0]
        parent = self.queues[path]
        return interpret(
            inherit(parent.raw_properties, (parent.template or _NO_TEMPLATE).properties)
        )

    def can_take(self, move: Control) -> bool:
        """Whether a move's queue is a leaf, or is dynamic and can be created again."""
        path = move.queue
        if queue := self.queues.get(path):
            return queue.is_leaf
        while path and path not in self.queues:
            path = path.rpartition(".")[0]
        return move.creates and bool(path) and not self.queues[path].is_leaf

    def follow_pause(self, queue: Queue) -> None:
        above = queue.parent.pause if queue.parent else None
        queue.pause = self.controls.get(Verb.PAUSE, "", queue.path) or above

    def account(self, queue: Queue, identity: Identity) -> Account:
        account = queue.accounts.get(identity)
        if account is None:
            account = queue.accounts[identity] = Account(queue, identity)
            link_quotas(account)
        return account

    def refresh(self, queue: Queue) -> None:
        """Apply namespace annotations to a dynamic leaf."""
        before = (queue.max, queue.guaranteed, queue.max_apps)
        if queue.config is not None or self._dynamic_limits(queue) == before:
            return
        self._settle(queue)
        for account in queue.accounts.values():
            link_quotas(account)
        self.relimited[queue] = None

    def lend_namespace(self, queue: Queue, name: str, applications: int) -> None:
        """A namespace's annotations apply to a queue while it has applications there."""
        before = queue.namespaces.get(name, 0)
        queue.namespaces[name] = before + applications
        if not queue.namespaces[name]:
            del queue.namespaces[name]
        if not (before and name in queue.namespaces):
            self.refresh(queue)
        if applications < 0:
            self.prune(queue)

    def prune(self, queue: Queue) -> None:
        """Remove a dynamic or draining queue that has emptied, then its ancestors likewise."""
        for each in queue.lineage:
            if not self._remove_if_spent(each):
                return

    def _add(self, name: str, parent: Queue) -> Queue:
        queue = parent.children[name] = Queue(name, parent, self.past_use)
        self.queues[queue.path] = queue
        return queue

    def _remove_if_spent(self, queue: Queue) -> bool:
        if queue.parent is None or queue.children or queue.applications:
            return False
        if queue.config is not None and not queue.draining:
            return False
        del queue.parent.children[queue.name], self.queues[queue.path]
        self._removed(queue)
        return True

    def _merge(self, queue: Queue, config: QueueConfig | None) -> None:
        if config is not None:
            queue.config, queue.is_leaf, queue.draining = config, not config.is_parent, False
        else:
            # A dynamic queue outlives its parent's removal, but not its becoming a leaf.
            ancestors = queue.lineage[1:]
            queue.draining = queue.config is not None or any(each.is_leaf for each in ancestors)
        configured = {child.name: child for child in config.children} if config else {}
        for name in configured:
            if name not in queue.children:
                self._add(name, queue)
        for name, child in queue.children.items():
            self._merge(child, configured.get(name))

    def _settle(self, queue: Queue) -> None:
        """Work out a queue's settings. Its parent's must be current."""
        parent, config = queue.parent, queue.config
        inherited = parent.raw_properties if parent and queue.path != RECOVERY_PATH else {}
        template = parent.template if parent and queue.path != RECOVERY_PATH else None
        if config is not None:
            queue.max, queue.guaranteed = config.max_resources, config.guaranteed
            queue.max_apps = config.max_applications
            own = config.properties
        else:
            queue.max, queue.guaranteed, queue.max_apps = self._dynamic_limits(queue)
            own = template.properties if template and queue.is_leaf else {}
        queue.raw_properties = inherit(inherited, own)
        queue.properties = interpret(queue.raw_properties)
        self.past_use.is_on |= bool(queue.properties.halflife)
        queue.template = None if queue.is_leaf else (config and config.template) or template
        queue.fair_max = {**parent.fair_max, **queue.max} if parent else queue.max
        queue.entitlement = {**queue.fair_max, **queue.guaranteed}
        limits = config.limits if config and not queue.draining else ()
        queue.user_limits = {user: limit for limit in limits for user in limit.users}
        queue.group_limits = {group: limit for limit in limits for group in limit.groups}
        is_limit = queue.max or queue.max_apps or limits
        queue.top_limit = (parent and parent.top_limit) or (queue if is_limit else None)
        self.follow_pause(queue)
        self._changed(queue)

    def _dynamic_limits(self, queue: Queue) -> tuple[Amounts, Amounts, int]:
        if not queue.is_leaf or queue.parent is None or queue.path == RECOVERY_PATH:
            return {}, {}, 0
        template = queue.parent.template or _NO_TEMPLATE
        most, guaranteed = template.max_resources, template.guaranteed
        max_apps = template.max_applications
        # Where several namespaces share a queue, the name decides, so a restart agrees.
        for name in sorted(queue.namespaces):
            if namespace := self._namespaces.get(name):
                most = namespace.quota or most
                guaranteed = namespace.guaranteed or guaranteed
                max_apps = namespace.max_applications or max_apps
        return most, guaranteed, max_apps


def _relink(account: Account) -> None:
    """Charge an account to the new quotas of its user and group."""
    link_quotas(account)
    for quota in account.quotas[: -len(account.queue.lineage)]:
        add(quota.used, account.used)
        add(quota.leaving, account.leaving)
        for tenant in account.tenants:
            if tenant.has_slot:
                quota.apps[tenant.app] = quota.apps.get(tenant.app, 0) + 1
