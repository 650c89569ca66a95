"""A pod goes only where it has quota for the GPU model and the devices that it would get."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from corral.engine.allocators.devices.devices import Devices
from corral.engine.allocators.devices.table import DeviceChange
from corral.engine.reasons import NoDeviceQuota, Reason
from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.devices import DeviceFilter
from corral.engine.rules.static import static_mask
from corral.engine.state.cluster import Cluster
from corral.engine.state.device_limits import Refusal
from corral.engine.state.nodes.table import Host, Mask
from corral.engine.state.pods import TrackedPod
from corral.engine.state.signals import Change, Topic, node_label
from corral.model.pods import Pod
from corral.model.quantity import format_amount
from corral.model.resources import Amounts
from corral.model.values import EMPTY


class DeviceQuota(DeviceFilter):
    __slots__ = ()
    eviction_helps = EvictionHelps.ANYWHERE
    limits_quota = True
    remedy = "Wait for its queue's pods to end, or raise that maximum"

    @classmethod
    def applies(cls, cluster: Cluster, pod: Pod) -> bool:
        limits = cluster.limits
        if super().applies(cluster, pod):
            backed: Iterable[str] = cluster.allocator(Devices).stock.backed
        elif limits.are_set and not limits.gpu_resources.isdisjoint(pod.request):
            backed = ()
        else:
            return False
        tracked = limits.find(pod.uid)
        return (
            tracked is not None and tracked.tenant is not None and limits.bear_on(tracked, backed)
        )

    def obstacle(self) -> tuple[Reason, Iterable[Topic]] | None:
        """More nodes of the same kinds would not help, which autoscalers must be told."""
        nodes = self.nodes
        left = static_mask(nodes, self.pod.constraints.node_rules).copy()
        for name, amount in self.pod.request.items():
            left &= nodes.allocatable(name) >= amount
        offered = np.zeros_like(left)
        for _, mask in self._offers(left, is_strict=False):
            offered |= mask
        refused = self._judge(offered, is_strict=False)
        if not refused or (offered & ~np.any(list(refused.values()), axis=0)).any():
            return None
        quota, resource, wanted, _ = next(iter(refused))
        return NoDeviceQuota(quota.title, resource, wanted), list(self.topics())

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        among = static_mask(self.nodes, self.pod.constraints.node_rules)
        for (quota, resource, _, is_guarantee), mask in self._judge(among).items():
            if is_guarantee:
                yield f"have devices that the guarantee of {quota.title} does not cover", mask
            else:
                most = format_amount(resource, quota.max[resource])
                yield f"would take {quota.title} past its maximum of {most} {resource}", mask

    def allows(self, host: Host) -> bool:
        ask, demand = self.current()
        model = self.cluster.limits.model(host)
        bills = (demand.bill(*each) for each in demand.solutions(host)) if demand else iter(())
        if (first := next(bills, None)) is None:
            only = np.arange(self.nodes.size) == host.row
            return not self._judge(only, is_strict=False)
        return not all(
            self._refusal(self.devices.chooser.full_bill(ask, it), model)
            for it in chain([first], bills)
        )

    def topics(self) -> Iterator[Topic]:
        if tracked := self._tracked:
            yield from tracked.owner.account.limited
        yield from (Change.NODES, node_label(self.cluster.limits.label))
        if self.devices.serves(self.pod):
            yield from super().topics()
            _, demand = self.current()
            if demand and (
                demand.choices[1:] or not all(demand.least_bill(it)[1] for it in demand.choices)
            ):
                yield DeviceChange.FREED  # It may be cheaper than those that are free now.

    def neighbours(self, host: Host) -> Iterator[TrackedPod]:
        """Yield those that have the quota: who is leaving first, and the pod's own queue last."""
        tracked, only = self._tracked, np.arange(self.nodes.size) == host.row
        if tracked is None or not self.cluster.limits.may_free_quota:
            return
        leaf = tracked.owner.app.queue
        for quota, resource, _, _ in self._judge(only):
            pods = [
                pod
                for app in quota.apps
                for pod in app.pods
                if pod.host not in (None, host) and not pod.room_only and resource in pod.bill
            ]
            yield from sorted(
                pods, key=lambda it: (not it.leaving, it.owner.app.queue is leaf, it.spec.priority)
            )

    @property
    def _tracked(self) -> TrackedPod | None:
        pod = self.cluster.limits.find(self.pod.uid)
        return pod if pod is not None and pod.tenant is not None else None

    def _refusal(self, devices: Amounts, model: str | None) -> Refusal | None:
        limits, pod = self.cluster.limits, self._tracked
        return limits.refusal(pod, limits.bill(self.pod.request, devices, model)) if pod else None

    def _judge(self, among: Mask, *, is_strict: bool = True) -> dict[Refusal, Mask]:
        """Return the nodes on which nothing that the pod could get is within its quotas."""
        models = self.nodes.label(self.cluster.limits.label)
        is_present = np.bincount(models.codes[among], None, models.span)
        refused: dict[Refusal, Mask] = {}
        passed = np.zeros_like(among)
        for devices, mask in self._offers(among, is_strict=is_strict):
            for model, code in ((None, 0), *models.code_of.items()):
                if is_present[code] and (here := mask & (models.codes == code)).any():
                    if refusal := self._refusal(devices, model):
                        refused[refusal] = refused.get(refusal, here) | here
                    else:
                        passed |= here
        return {it: left for it, mask in refused.items() if (left := mask & ~passed).any()}

    def _offers(self, among: Mask, *, is_strict: bool) -> Iterator[tuple[Amounts, Mask]]:
        """Yield each bill for devices with the nodes that offer it.

        `is_strict` goes by the devices that are free. A node with none goes by all that it has.
        """
        if not self.devices.serves(self.pod):
            yield EMPTY, among
            return
        ask, demand = self.current()
        if demand is None:
            return
        left = among.copy()
        for choice in demand.choices if is_strict else ():
            least, is_fixed = demand.least_bill(choice)
            if is_fixed:
                offers = [(least, self.serving(demand, choice, among))]
            else:
                found, _ = demand.searched(choice, demand.counted(choice, among))
                offers = [(bill, found == number) for bill, number in demand.bills.items()]
            for bill, mask in offers:
                yield self.devices.chooser.full_bill(ask, bill), mask
                left &= ~mask
        for choice in demand.choices:
            suited = np.all([left, *map(demand.suited, choice.wants)], axis=0)
            yield self.devices.chooser.full_bill(ask, demand.least_bill(choice)[0]), suited
