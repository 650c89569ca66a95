"""The part of a pod's bill that is only known once it is placed, and the quotas on that part.

A GPU counts under the model of its node. A claim counts by the devices that it gets, which can
depend on the node, on its alternatives, and on whether another pod pays for it already.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from corral.config.values import Options
from corral.engine.state.gangs import needs_of
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import Request, TrackedPod
from corral.engine.state.queues.guarantees import guarantors, staying
from corral.engine.state.queues.queue import Queue
from corral.engine.state.queues.quotas import Quota
from corral.model import hami
from corral.model.devices import ClaimSpec
from corral.model.pods import Pod
from corral.model.quantity import DEVICE_CLASS, GPU_MODEL, WHOLE_DEVICE, is_device
from corral.model.resources import Amounts, Resources, Totals, add, excess
from corral.model.values import EMPTY, FrozenMap

_CARDS = DEVICE_CLASS + hami.CLASS


class Refusal(NamedTuple):
    quota: Quota
    resource: str
    wanted: int
    is_guarantee: bool = False


class DeviceLimits:
    def __init__(self) -> None:
        self.configure(Options())
        self.are_set = False
        """Whether any quota or guarantee has ever named a class or a model."""
        self.find: Callable[[str], TrackedPod | None] = lambda uid: None
        self.is_kept: Callable[[TrackedPod, Quota, Amounts], bool] = lambda *_: False
        """Whether a hold keeps so much of a quota from a pod."""
        self._is_preempting = self._is_evicting = False
        self._awaited: Amounts | None = None

    def configure(self, options: Options) -> None:
        self.label, self.gpu_resources = options.gpu_model_label, frozenset(options.gpu_resources)

    def note_queue(self, queue: Queue) -> None:
        limits = (*queue.user_limits.values(), *queue.group_limits.values())
        named = (queue.max, queue.guaranteed, *(each.max_resources for each in limits))
        self.are_set = self.are_set or any(is_device(name) for each in named for name in each)

    def model(self, host: Host) -> str | None:
        return host.node.labels.get(self.label) if host.node else None

    def bill(self, request: Resources, devices: Amounts, model: str | None) -> Amounts:
        """Return all that a pod is charged, with these devices on a node of that model."""
        if not (devices or model):
            return request
        return _bill(request, FrozenMap(devices) if devices else EMPTY, model, self.gpu_resources)

    def needs_on(
        self, request: Request, hosts: Mapping[TrackedPod, Host]
    ) -> Mapping[Quota, Amounts]:
        """Return what a request would add to each quota, with the models of these hosts."""
        if not self.are_set:
            return needs_of(request)
        needs = {quota: dict(need) for quota, need in needs_of(request).items()}
        for pod, host in hosts.items():
            asked = pod.spec.request
            bill = pod.bill if pod.host is host else self.bill(asked, EMPTY, self.model(host))
            if extra := excess(bill, asked):
                for quota in pod.owner.account.quotas:
                    add(needs.setdefault(quota, {}), extra)
        return needs

    def asked(self, request: Request, leaf: Queue) -> Amounts:
        """Return a request's need, with a trace of each guaranteed device that it might get.

        That gives it the right to look for victims. `preempting` then keeps it to those devices.
        """
        need = needs_of(request)[leaf]
        if not self.are_set:
            return need
        specs = [batch[0].spec for batch in request.batches]
        traces = {
            name: 1
            for queue in guarantors(leaf)
            for name, most in queue.guaranteed.items()
            if is_device(name) and staying(queue, name) < most and self._might_get(specs, name)
        }
        return {**traces, **need}

    @contextmanager
    def preempting(self) -> Iterator[None]:
        """Open a block in which no pod's devices may take its queue past a guarantee."""
        before, self._is_preempting = self._is_preempting, True
        try:
            yield
        finally:
            self._is_preempting = before

    @contextmanager
    def evicting(self) -> Iterator[None]:
        """Within `preempting`, open a block in which a guarantee must also name what a pod gets.

        Outside it, a gang's other members may take free devices of any model.
        """
        before, self._is_evicting = self._is_evicting, True
        try:
            yield
        finally:
            self._is_evicting = before

    @contextmanager
    def awaiting(self, taken: Amounts | None) -> Iterator[None]:
        """Open a block in which quotas count as unused, but for what a gang has `taken`."""
        before, self._awaited = self._awaited, taken
        try:
            yield
        finally:
            self._awaited = before

    @property
    def may_free_quota(self) -> bool:
        return self._awaited is None

    def bear_on(self, pod: TrackedPod, resources: Iterable[str] = ()) -> bool:
        """Whether `refusal` could refuse a pod. Its bill may have these ordinary resources too."""
        account = pod.owner.account
        if any(name in account.maxima for name in resources):
            return True
        guaranteed = (name for queue in guarantors(account.queue) for name in queue.guaranteed)
        return self.are_set and any(map(is_device, (*account.maxima, *guaranteed)))

    def refusal(self, pod: TrackedPod, bill: Amounts) -> Refusal | None:
        """Judge the part of a bill that is beyond the pod's request."""
        request, account = pod.spec.request, pod.owner.account
        added = {name: amount for name, amount in bill.items() if amount > request.get(name, 0)}
        for name, amount in added.items():
            for quota, most in account.maxima.get(name, ()):
                used = quota.used if self._awaited is None else self._awaited
                if used.get(name, 0) + amount > most:
                    return Refusal(quota, name, amount)
                may_be_kept = self._awaited is None and name in quota.kept
                if may_be_kept and self.is_kept(pod, quota, {name: amount}):
                    return Refusal(quota, name, amount)
        if not self._is_preempting or pod.is_daemon:
            return None
        queues = guarantors(account.queue)
        for queue in queues:
            for name in sorted(added.keys() & queue.guaranteed.keys()):
                if staying(queue, name) + added[name] > queue.guaranteed[name]:
                    return Refusal(queue, name, added[name], True)
        is_covered = any(not queue.guaranteed.keys().isdisjoint(bill) for queue in queues)
        if queues and self._is_evicting and not is_covered:
            return Refusal(queues[0], next(iter(added), ""), 0, True)
        return None

    def _might_get(self, specs: list[Pod], resource: str) -> bool:
        for spec in specs:
            claims = spec.constraints.devices
            if any(isinstance(each, str) for each in claims):
                return True
            classes = {
                DEVICE_CLASS + it.device_class
                for claim in claims
                if isinstance(claim, ClaimSpec)
                for alternatives in claim.requests
                for it in alternatives
            }
            has_gpus = not self.gpu_resources.isdisjoint((*classes, *spec.request))
            if resource in classes or (has_gpus and resource.startswith(GPU_MODEL)):
                return True
            if has_gpus and resource in self.gpu_resources:
                return True  # A class can stand behind an extended resource.
        return False


@lru_cache(maxsize=4096)
def _bill(
    request: Resources, devices: Resources, model: str | None, gpu_resources: frozenset[str]
) -> Resources:
    bill: Totals = {**request, **{it: max(n, request.get(it, 0)) for it, n in devices.items()}}
    by_class = backed = plain = 0
    for name in gpu_resources & bill.keys():
        if is_device(name):
            by_class += bill[name]
        elif name in devices:
            backed += bill[name] * WHOLE_DEVICE
        else:
            plain += bill[name] * WHOLE_DEVICE
    # One GPU can be there under two names: its class, and the extended resource that it backs.
    gpus = bill.pop(_CARDS, None) or plain + max(by_class, backed)
    if model and gpus:
        bill[GPU_MODEL + model] = gpus
    return request if bill == request else FrozenMap(bill)
