"""Random clusters with devices, and pods that claim them.

They keep clear of what kube-scheduler 1.34.3 gets wrong with its alpha gates on:

- For a request's nth device, it checks the capacity of the slice's nth, and crashes if there is
  none. So each slice begins with spacers, which are large and in no class. That leaves
  `All` unchecked against the pod's other shares, so it meets none.
- It compares the addresses of `distinctAttribute`'s values, so those always differ. None is used.
- It keeps a partition's counters when a taint or a constraint then refuses the device, and counts
  them for each share. So partitions meet none of these.
- It confuses a later alternative that asks for `All` with the first alternative.
- It makes no claim for an extended resource of which a node advertises zero, and makes one beside
  a device plugin if the pod has other claims.
- It lets admin access take capacity, and keep a device from the pod's later claims.
"""

from tests.differential.dice import Dice
from tests.differential.scenario import SCHEDULER, Scenario
from tests.support import manifests
from tests.support.device_manifests import (
    DRIVER,
    alternative,
    device,
    device_claim,
    device_class,
    device_slice,
    selectors,
    taint_rule,
    uses,
)

EXTENDED = "example.com/accelerator"
_NETWORK_DRIVER = "fabric.example.com"
_OWN, _SIZE = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}']"
_BUS = "device.attributes['bus.example.com']"
_MODELS = ("H100", "A100", "L4")
_VERSIONS = ("1.2.0", "1.10.0", "2.0.0-rc.1", "2.0.0")
_PARTITIONER = "mig.example.com"
_NO_SPACER = "!has(device.attributes['test.example.com'].spacer)"
_SPACERS = 11
_WHOLE = "!device.allowMultipleAllocations"
_SIZES = ("16Gi", "24Gi", "40Gi", "80Gi")
_TAINTS = ("hot", "worn")
_POLICIES = (
    {},
    {"requestPolicy": {"default": "2", "validValues": ["2", "4", "8"]}},
    {"requestPolicy": {"default": "2", "validRange": {"min": "2", "step": "3", "max": "8"}}},
    {"requestPolicy": {"default": "1", "validRange": {"min": "1"}}},
)


def generate(seed, cases, minor):
    assert minor >= 34, "devices need Kubernetes 1.34"
    return _Generator(seed).build(cases)


class _Generator:
    def __init__(self, seed):
        self.dice = Dice(seed)
        self.scenario = Scenario(f"devices, seed {seed}")
        self.namespace = f"devices-{seed}"
        self.nodes = [f"n{number}" for number in range(self.dice.choice((6, 8, 12)))]
        self.published = []
        """Each device, with its slice's spec."""
        self.allocated = []
        self.is_alone = self.is_sole_request = False
        """Whether the claim that is being made is its pod's only one, and so is its request."""

    def build(self, cases):
        dice, add = self.dice, self.scenario.add
        admin = {"resource.kubernetes.io/admin-access": "true"}
        add(manifests.namespace(self.namespace, labels=admin))
        is_ours = f"device.driver == '{DRIVER}' && {_NO_SPACER}"
        add(device_class("gpu", is_ours))
        # Corral counts an extended resource in devices, where kube-scheduler would count shares.
        add(device_class("backing", is_ours, _WHOLE, extendedResourceName=EXTENDED))
        add(device_class("large", is_ours, f"{_SIZE}.memory.isGreaterThan(quantity('32Gi'))"))
        add(device_class("fabric", f"device.driver == '{_NETWORK_DRIVER}'", _NO_SPACER))
        add(device_class("part", f"device.driver == '{_PARTITIONER}'", _NO_SPACER))
        add(device_class("any", f"device.driver != '{_PARTITIONER}'", _NO_SPACER))
        for name in self.nodes:
            plugin = {EXTENDED: dice.choice((2, 1, 3))} if dice.chance(0.2) else {}
            labels = {"rack": dice.choice("abc"), "plugin": "yes" if plugin else "no"}
            add(manifests.node(name, labels=labels, resources=plugin))
            self._local_pool(name)
            if dice.chance(0.6):
                self._partitions(name)
        for number in range(dice.randint(1, 2)):
            self._network_pool(f"fabric-{number}")
        for number in range(dice.choice((0, 1, 2))):
            self._taint_rule(f"rule-{number}")
        for number, (gpu, spec) in enumerate(self.published):
            users = (0, 1, 1, 2) if "allowMultipleAllocations" in gpu else (0, 0, 0, 0, 1)
            for user in range(dice.choice(users)):
                self._allocated_claim(f"taken-{number}-{user}", gpu, spec)
        for number in range(cases):
            self._waiting_pod(f"case-{number}")
        return self.scenario

    def _local_pool(self, node):
        dice, models = self.dice, self.dice.some(_MODELS)
        devices = [self._gpu(f"gpu-{n}", models) for n in range(dice.choice((0, 1, 2, 3, 4, 4, 6)))]
        if dice.chance(0.15):
            stale = [self._gpu(f"old-{n}", _MODELS) for n in range(3)]
            self.scenario.add(device_slice(node, stale, name=f"{node}-old", generation=1))
        parts = [devices] if dice.chance(0.7) else [devices[:1], devices[1:]]
        slices = len(parts) + dice.chance(0.01)
        for number, part in enumerate(parts):
            place = {"name": f"{node}-{number}", "slices": slices, "generation": 2}
            self._publish(device_slice(node, part, **place))

    def _partitions(self, node):
        def counters(sizes):
            return {name: {"value": self.dice.choice(sizes)} for name in ("cores", "memory")}

        cards = [{"name": name, "counters": counters("4457")} for name in "ab"]
        devices = [
            device(
                f"part-{number}",
                attributes=self._bus(),
                consumesCounters=[
                    {"counterSet": card, "counters": counters("11234")}
                    for card in self.dice.choice(("a", "a", "a", "b", "ab"))
                ],
            )
            for number in range(self.dice.randint(2, 5))
        ]
        fields = {"name": f"{node}-parts", "driver": _PARTITIONER, "sharedCounters": cards}
        manifest = device_slice(node, devices, **fields)
        self._publish(manifest)
        if self.dice.chance(0.6):  # Two could take more than there is.
            self._allocated_claim(f"taken-part-{node}", devices[0], manifest["spec"])

    def _gpu(self, name, models):
        dice = self.dice
        attributes = {
            "model": dice.choice(models),
            "firmware": {"version": dice.choice(_VERSIONS)},
            "ecc": dice.chance(0.7),
            **self._bus(),
        }
        gpu = device(name, attributes=attributes, capacity={"memory": dice.choice(_SIZES)})
        if dice.chance(0.12):
            effect = dice.choice(("NoSchedule", "NoExecute"))
            gpu["taints"] = [{"key": dice.choice(_TAINTS), "value": "yes", "effect": effect}]
        if dice.chance(0.08):
            gpu |= {"bindingConditions": ["attached"], "bindingFailureConditions": ["broken"]}
        return self._maybe_shareable(gpu, 0.2)

    def _bus(self):
        numa = self.dice.choice((0, 0, 0, 1, 1, 1, "0", True))
        return self.dice.maybe(0.9, **{"bus.example.com/numa": numa})

    def _maybe_shareable(self, built, probability):
        if self.dice.chance(probability):
            built["allowMultipleAllocations"] = True
            built["capacity"]["lanes"] = {"value": "8", **self.dice.choice(_POLICIES)}
            if memory := built["capacity"].get("memory"):
                memory["requestPolicy"] = {"default": "4Gi", "validRange": {"min": "1Gi"}}
        elif self.dice.chance(0.2):
            built["capacity"]["lanes"] = {"value": self.dice.choice("48")}
        return built

    def _network_pool(self, pool):
        dice = self.dice

        def place():
            racks = {"key": "rack", "operator": dice.choice(("In", "NotIn")), "values": ["a"]}
            by_rack = {"nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [racks]}]}}
            return dice.choice((by_rack, by_rack, {"allNodes": True}))

        devices = [
            self._maybe_shareable(device(f"port-{n}", attributes=self._bus()), 0.4)
            for n in range(dice.randint(1, 2))
        ]
        fields = place()
        if dice.chance(0.4):
            fields = {"perDeviceNodeSelection": True}
            for each in devices:
                each |= dice.choice((place(), {"nodeName": dice.choice(self.nodes)}))
        self._publish(device_slice(None, devices, pool=pool, driver=_NETWORK_DRIVER, **fields))

    def _publish(self, manifest):
        spec = self.scenario.add(manifest)["spec"]
        self.published += [(it, spec) for it in spec["devices"] if "consumesCounters" not in it]
        spacer = {
            "attributes": {"test.example.com/spacer": True},
            "capacity": {"lanes": "1k", "memory": "1Ti"},
            **({"nodeName": "nowhere"} if spec.get("perDeviceNodeSelection") else {}),
        }
        spec["devices"] = [
            *(
                device(f"spacer-{manifest['metadata']['name']}-{n}", **spacer)
                for n in range(_SPACERS)
            ),
            *spec["devices"],
        ]

    def _taint_rule(self, name):
        dice = self.dice
        chosen = dice.choice(
            (
                {"driver": DRIVER, "pool": dice.choice(self.nodes)},
                {"driver": DRIVER, "device": f"gpu-{dice.randint(0, 3)}"},
                {"deviceClassName": "large", "device": "gpu-0"},
                {"driver": DRIVER, "selectors": selectors(f"{_OWN}.?model.orValue('') == 'L4'")},
            )
        )
        self.scenario.add(taint_rule(name, dice.choice(_TAINTS), **chosen))

    def _allocated_claim(self, name, taken, spec):
        dice = self.dice
        result = {"driver": spec["driver"], "pool": spec["pool"]["name"], "device": taken["name"]}
        admin = dice.maybe(0.1, adminAccess=True)
        if "allowMultipleAllocations" in taken:
            amounts = {"lanes": dice.choice("224"), "memory": "4Gi"}
            result["consumedCapacity"] = {key: amounts[key] for key in taken["capacity"]}
            result["shareID"] = f"00000000-0000-4000-8000-{dice.getrandbits(48):012x}"
        allocation = {"devices": {"results": [{"request": "r", **result, **admin}]}}
        place = taken if spec.get("perDeviceNodeSelection") else spec
        if node := place.get("nodeName"):
            named = {"key": "metadata.name", "operator": "In", "values": [node]}
            allocation["nodeSelector"] = {"nodeSelectorTerms": [{"matchFields": [named]}]}
        elif "nodeSelector" in place:
            allocation["nodeSelector"] = place["nodeSelector"]
        wanted = {"name": "r", "exactly": alternative(device_class="any", **admin)}
        claim = device_claim(name, wanted, namespace=self.namespace)
        self.scenario.add(claim, status={"allocation": allocation})
        self.allocated.append(name)

    def _waiting_pod(self, name):
        dice, claims, resources = self.dice, [], {}
        if dice.chance(0.1):
            resources[EXTENDED] = dice.randint(1, 3)
        count = dice.choice((0, 0, 1) if resources else (1, 1, 1, 1, 2))
        self.is_alone = count == 1 and not resources
        for number in range(count):
            if self.allocated and dice.chance(0.05):
                claims.append(dice.choice(self.allocated))
            else:
                claims.append(self._claim(f"{name}-{number}"))
        options = {"namespace": self.namespace, "scheduler": SCHEDULER, "resources": resources}
        if resources and claims:
            options["nodeSelector"] = {"plugin": "no"}
        self.scenario.add(manifests.pod(name, **options, **uses(*dict.fromkeys(claims))))

    def _claim(self, name):
        dice = self.dice
        count = dice.choice((1, 1, 1, 1, 2, 2, 3))
        self.is_sole_request = self.is_alone and count == 1
        requests = [self._request(f"r{n}") for n in range(count)]
        names = [each["name"] for each in requests]
        names += [f"{it['name']}/a0" for it in requests if "firstAvailable" in it]
        constraints = [
            {
                "matchAttribute": dice.choice(
                    ("bus.example.com/numa", f"{DRIVER}/model", f"{DRIVER}/firmware")
                ),
                **dice.maybe(0.4, requests=dice.some(names)),
            }
            for _ in range(dice.choice((0, 0, 0, 1, 1, 2)))
            if "'part'" not in repr(requests)
        ]
        claim = device_claim(name, *requests, namespace=self.namespace, constraints=constraints)
        self.scenario.add(claim)
        return name

    def _request(self, name):
        dice = self.dice
        if dice.chance(0.2):
            options = [self._alternative(n) | {"name": f"a{n}"} for n in range(dice.randint(2, 3))]
            return {"name": name, "firstAvailable": options}
        wanted = self._alternative()
        if self.is_alone and wanted["deviceClassName"] != "part" and dice.chance(0.08):
            wanted |= {"adminAccess": True, "selectors": wanted["selectors"] + selectors(_WHOLE)}
        if dice.chance(0.01):
            wanted["selectors"] = selectors(f"{_OWN}.colour == 'red'")
        elif dice.chance(0.01):
            wanted["deviceClassName"] = "missing"
        return {"name": name, "exactly": wanted}

    def _alternative(self, rank=0):
        dice = self.dice
        of = dice.choice(("gpu", "gpu", "gpu", "gpu", "large", "any", "fabric", "part"))
        tests = [self._test(of) for _ in range(dice.choice((0, 0, 0, 1, 1, 2)))]
        fields = {"count": dice.choice((1, 1, 1, 1, 2, 2, 3))}
        if rank == 0 and dice.chance(0.12):
            fields = {"allocationMode": "All"}
            tests += [_WHOLE] * (not self.is_sole_request)
        if dice.chance(0.25):
            key = dice.choice(_TAINTS)
            fields["tolerations"] = [
                dice.choice(
                    (
                        {"operator": "Exists"},
                        {"key": key, "operator": "Exists", "effect": "NoSchedule"},
                        {"key": key, "operator": "Equal", "value": dice.choice(("yes", "no"))},
                    )
                )
            ]
        if dice.chance(0.25):
            asked = {"lanes": dice.choice("123569"), "memory": dice.choice(("2Gi", "10Gi", "30Gi"))}
            fields["capacity"] = {"requests": dict(dice.some(asked.items(), most=1))}
        return alternative(*tests, device_class=of, **fields)

    def _test(self, device_class):
        """One that gives no error on a device of that class."""
        dice = self.dice
        model, version, size = dice.choice(_MODELS), dice.choice(_VERSIONS), dice.choice(_SIZES)
        anywhere = (
            f"{_BUS}.?numa.orValue(0) == {dice.choice('01')}",
            f"has({_BUS}.numa) && {_BUS}.numa != 1",
            "'bus.example.com' in device.attributes",
            f"device.allowMultipleAllocations == {dice.choice(('true', 'false'))}",
            f"'lanes' in device.capacity[device.driver] || {_OWN}.?ecc.orValue(false)",
            f"{_OWN}.exists(name, name == 'ecc') && size(device.attributes) == 2",
        )
        on_gpus = (
            f"{_OWN}.model == '{model}'",
            f"{_OWN}.model in {dice.some(_MODELS, least=2)}",
            f"{_OWN}.model.lowerAscii().matches('^[{model[0].lower()}l][0-9]+$')",
            f"{_OWN}.model.find('[0-9]+') == '100' || !{_OWN}.ecc",
            f"{_OWN}.firmware.compareTo(semver('{version}')) {dice.choice(('>=', '<='))} 0",
            f"{_OWN}.firmware.major() == 1 || {_OWN}.firmware == semver('{version}')",
            f"cel.bind(gpu, {_OWN}, gpu.ecc && gpu.model != '{model}')",
            f"!{_SIZE}.memory.isLessThan(quantity('{size}'))",
            f"{_SIZE}.memory.sub(quantity('{size}')).asInteger() <= 0",
            f"{dice.some(_MODELS, least=2)}.exists(model, model == {_OWN}.model)",
        )
        return dice.choice(anywhere + on_gpus * (device_class in ("gpu", "large")))
