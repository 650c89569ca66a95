"""Random clusters and pods. The vocabulary is small, so that rules often meet."""

import copy

from tests.differential.dice import HOST, NODE_LABELS, ZONE, Dice
from tests.differential.scenario import SCHEDULER, Scenario
from tests.differential.storage import Storage
from tests.support import manifests

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NAMESPACE_NAME = "kubernetes.io/metadata.name"

_POD_LABELS = {"app": ("web", "db", "cache"), "tier": ("front", "back")}
_REVISIONS = {"revision": ("1", "2")}
_NAMESPACE_LABELS = {"team": ("a", "b"), "stage": ("prod", "test")}
_TAINTS = {"dedicated": ("ml", "etl", ""), "spot": ("true", "")}
_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
_CORDON = "node.kubernetes.io/unschedulable"
_GPU, _HUGE = "example.com/gpu", "hugepages-2Mi"
_REQUESTS = {
    "cpu": ("0", "250m", "500m", "0.5", "1", "1001m", "1500m", "2"),
    "memory": ("0", "256Mi", "512Mi", "1Gi", "1G", "1.5Gi", "2e9", "1073741824500m"),
}
_RARE_REQUESTS = {_GPU: ("0", "1", "2"), _HUGE: ("2Mi", "4Mi"), "ephemeral-storage": ("1Gi", "6Gi")}


def generate(seed, cases, minor):
    """Return the same cluster for the same seed, with `cases` pods to judge.

    It has only what kube-scheduler 1.`minor` takes into account.
    """
    return _Generator(seed, minor).build(cases)


class _Generator:
    def __init__(self, seed, minor):
        self.has_resizing, self.has_sidecar_ports = minor >= 33, minor >= 34
        self.dice = dice = Dice(seed)
        self.scenario = Scenario(f"seed {seed}")
        # Named for the seed, since admission may remember an earlier namesake as deleted.
        self.namespaces = {
            (name := f"{colour}-{seed}"): dice.labels(_NAMESPACE_LABELS, 0.7)
            | {NAMESPACE_NAME: name}
            for colour in ("red", "green", "blue")
        }
        self.nodes = [f"n{number}" for number in range(dice.choice((4, 8, 10, 12, 12, 16, 24)))]
        self.storage = Storage(dice, self.scenario, self.nodes, list(self.namespaces))

    def build(self, cases):
        dice, add = self.dice, self.scenario.add
        for name, labels in self.namespaces.items():
            add(manifests.namespace(name, labels=labels))
        overhead = {"podFixed": {"cpu": "250m", "memory": "256Mi"}}
        runtime = {"handler": "vm", "overhead": overhead}
        add(manifests.manifest("node.k8s.io/v1", "RuntimeClass", "vm", **runtime))
        for name in self.nodes:
            add(self._node(name))
        self.storage.build()
        for number in range(round(len(self.nodes) * dice.uniform(1, 2.5))):
            self._bound_pod(f"bound-{number}")
        for number in range(cases):
            self._waiting_pod(f"case-{number}")
        return self.scenario

    def _node(self, name):
        dice = self.dice
        extras = {_GPU: ("1", "2", "4"), _HUGE: ("4Mi", "8Mi"), "ephemeral-storage": ("8Gi",)}
        taints = [
            {"key": key, "value": value, "effect": dice.choice(_EFFECTS)}
            for key, value in dice.labels(_TAINTS, 0.12).items()
        ]
        node = manifests.node(
            name,
            cpu=dice.choice(("3", "4", "4500m", "6", "8", "16")),
            memory=dice.choice(("3Gi", "4Gi", "6G", "8Gi", "32Gi")),
            pods=dice.choice((2, 3, *[110] * 10)),
            resources=dice.labels(extras, 0.7),
            labels=dice.labels(NODE_LABELS, 0.88) | self.storage.node_labels(),
            taints=taints,
            unschedulable=dice.chance(0.08),
        )
        node["status"]["capacity"] |= {"cpu": "64", "memory": "64Gi"}
        if dice.chance(0.05):
            node["metadata"]["labels"][HOST] = dice.choice(self.nodes)
        if dice.chance(0.05):
            node["status"]["conditions"][0]["status"] = "False"
        return node

    def _bound_pod(self, name):
        dice = self.dice
        pod = self._pod(name, ports=0.3)
        spec = pod["spec"]
        spec["nodeName"] = "departed" if dice.chance(0.03) else dice.choice(self.nodes)
        spec["schedulerName"] = dice.choice((SCHEDULER, "another"))
        spec["affinity"] = self._pod_affinities(near=0.1, apart=0.12)
        self.storage.mount(pod, 0.5)
        status = None
        if dice.chance(0.08):
            status = {"phase": dice.choice(("Succeeded", "Failed"))}
        elif dice.chance(0.15) and self.has_resizing:
            status = self._resizing(spec)
        self.scenario.add(pod, status=status, patch=self._relabelling(), deleted=dice.chance(0.15))

    def _waiting_pod(self, name):
        dice = self.dice
        pod = self._pod(name, ports=0.2)
        spec = pod["spec"]
        spec["affinity"] = affinity = self._pod_affinities(near=0.22, apart=0.22)
        if dice.chance(0.15):
            spec["nodeSelector"] = dict(dice.some(dice.labels(NODE_LABELS, 1).items(), most=1))
        if dice.chance(0.22):
            affinity["nodeAffinity"] = {REQUIRED: dice.node_selector(self.nodes)}
        if dice.chance(0.45):
            spec["tolerations"] = dice.several(self._toleration, 3)
        if dice.chance(0.35):
            keys = dice.some((ZONE, "rack", HOST), most=dice.choice((1, 2)))
            spec["topologySpreadConstraints"] = [self._spread(key) for key in keys]
        self.storage.mount(pod, 0.4)
        twin = self._twin(pod)
        patch = self._relabelling()
        for each in filter(None, (pod, twin)):
            self.scenario.add(each, patch=patch)

    def _twin(self, pod):
        """If kube-scheduler would misread a pod, return one that means the same more plainly."""
        twin = copy.deepcopy(pod)
        if volumes := twin["spec"].get("volumes"):
            by_claim = {str(each.get("persistentVolumeClaim", each)): each for each in volumes}
            if len(by_claim) < len(volumes):
                volumes[:] = by_claim.values()
        for rules in twin["spec"]["affinity"].values():
            terms = rules.get(REQUIRED)
            for term in terms if isinstance(terms, list) else ():
                if (selector := term.get("namespaceSelector")) and _selects(selector, {}):
                    chosen = [n for n, its in self.namespaces.items() if _selects(selector, its)]
                    term["namespaces"] = [*term.get("namespaces", ()), *chosen] or ["none"]
                    del term["namespaceSelector"]
        if twin == pod:
            return None
        for spec in (pod["spec"], twin["spec"]):  # An ephemeral claim serves only its owner.
            spec["volumes"] = [each for each in spec.get("volumes", ()) if "ephemeral" not in each]
        name = pod["metadata"]["name"]
        twin["metadata"]["name"] = self.scenario.twins[name] = f"twin-of-{name}"
        return twin

    def _pod(self, name, *, ports):
        dice = self.dice
        pod = manifests.pod(
            name,
            namespace=dice.choices(list(self.namespaces), (6, 2, 1))[0],
            labels=dice.labels(_POD_LABELS | _REVISIONS, 0.8),
            scheduler=SCHEDULER,
        )
        spec = pod["spec"]
        spec["containers"] = [self._container("main", ports)]
        if dice.chance(0.15):
            spec["containers"].append(self._container("helper", 0))
        if dice.chance(0.3):
            spec["initContainers"] = [
                self._container(f"init-{number}", ports if number == 0 else 0)
                | dice.maybe(0.5, restartPolicy="Always")
                for number in range(dice.randint(1, 3))
            ]
            if not self.has_sidecar_ports and "restartPolicy" in spec["initContainers"][0]:
                spec["initContainers"][0].pop("ports", None)
        containers = (*spec["containers"], *spec.get("initContainers", ()))
        if dice.chance(0.12):
            self._set_pod_level_request(spec, containers)
        if dice.chance(0.15):
            spec["runtimeClassName"] = "vm"
        if dice.chance(0.15):
            spec["hostNetwork"] = True
        self._drop_repeated_ports(containers)
        return pod

    def _container(self, name, ports):
        dice = self.dice
        container = {"name": name, "image": "example.invalid/work"}
        requests, rare = dice.labels(_REQUESTS, 0.7), dice.labels(_RARE_REQUESTS, 0.06)
        if _HUGE in rare:
            requests.setdefault("cpu", "100m")
        if dice.chance(0.15):  # The API server makes requests of these.
            container["resources"] = {"limits": requests | rare}
        else:
            container["resources"] = {"requests": requests | rare, "limits": rare}
        if dice.chance(ports):
            number = dice.choice((80, 80, 80, 443))
            address = dice.choice(("0.0.0.0", "127.0.0.1", "127.0.0.1", "127.0.0.2", "::"))
            container["ports"] = [
                {"containerPort": number}
                | dice.maybe(0.85, hostPort=number)
                | dice.maybe(0.5, hostIP=address)
                | dice.maybe(0.25, protocol=dice.choice(("TCP", "UDP", "SCTP")))
            ]
        return container

    def _set_pod_level_request(self, spec, containers):
        """It must cover the containers' own, so those are made small."""
        choices = {"cpu": ("1", "2500m", "4"), "memory": ("1Gi", "3Gi")}
        whole = self.dice.labels(choices, 0.7)
        for container in containers:
            for amounts in container["resources"].values():
                small = {"cpu": "100m", "memory": "64Mi"}
                amounts |= {name: small[name] for name in whole if name in amounts}
        spec["resources"] = {"requests": whole}

    def _drop_repeated_ports(self, containers):
        if sum("ports" in each for each in containers) > 1:
            del self.dice.choice([each for each in containers if "ports" in each])["ports"]

    def _resizing(self, spec):
        dice = self.dice

        def statuses(containers):
            return [
                {"name": each["name"], "image": each["image"], "imageID": "", "ready": True}
                | dice.maybe(0.8, resources={"requests": dice.labels(_REQUESTS, 0.9)})
                | dice.maybe(0.7, allocatedResources=dice.labels(_REQUESTS, 0.9))
                for each in containers
            ]

        reason = dice.choice(("Infeasible", "Deferred"))
        pending = {"type": "PodResizePending", "status": "True", "reason": reason}
        return {
            "phase": "Running",
            "containerStatuses": statuses(spec["containers"]),
            "initContainerStatuses": statuses(spec.get("initContainers", ())),
            **dice.maybe(0.6, conditions=[pending]),
        }

    def _relabelling(self):
        """A label edit comes after the API server has folded `matchLabelKeys` into selectors."""
        labels = self.dice.labels(_POD_LABELS | _REVISIONS, 0.6)
        return {"metadata": {"labels": labels}} if self.dice.chance(0.08) else None

    def _toleration(self):
        dice = self.dice
        key = dice.choice((*_TAINTS, *_TAINTS, _CORDON, ""))
        toleration = {"key": key} | dice.maybe(0.4, effect=dice.choice(_EFFECTS))
        if not key or dice.chance(0.5):
            return toleration | {"operator": "Exists"}
        value = dice.choice(_TAINTS.get(key, ("",)))
        return toleration | {"value": value} | dice.maybe(0.5, operator="Equal")

    def _pod_affinities(self, *, near, apart):
        dice, affinity = self.dice, {}
        for kind, probability in (("podAffinity", near), ("podAntiAffinity", apart)):
            if dice.chance(probability):
                affinity[kind] = {REQUIRED: dice.several(self._pod_term)}
            elif dice.chance(0.05):
                affinity[kind] = {PREFERRED: [{"weight": 50, "podAffinityTerm": self._pod_term()}]}
        return affinity

    def _pod_term(self):
        dice = self.dice
        term = {"topologyKey": dice.choice((HOST, HOST, ZONE, "rack", "rack", "disk"))}
        if dice.chance(0.96):
            term["labelSelector"] = dice.selector(_POD_LABELS)
            if dice.chance(0.25):
                term[dice.choice(("matchLabelKeys", "mismatchLabelKeys"))] = list(_REVISIONS)
        vocabulary = _NAMESPACE_LABELS | {NAMESPACE_NAME: list(self.namespaces)}
        return (
            term
            | dice.maybe(0.2, namespaces=dice.some(self.namespaces))
            | dice.maybe(0.3, namespaceSelector=dice.selector(vocabulary))
        )

    def _spread(self, key):
        dice = self.dice
        spread = {"topologyKey": key, "maxSkew": dice.choice((1, 1, 1, 2))}
        if dice.chance(0.96):
            spread["labelSelector"] = dice.selector(_POD_LABELS)
            spread |= dice.maybe(0.25, matchLabelKeys=list(_REVISIONS))
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            if dice.chance(0.6):
                spread[policy] = dice.choice(("Honor", "Ignore"))
        if dice.chance(0.1):
            return spread | {"whenUnsatisfiable": "ScheduleAnyway"}
        spread |= dice.maybe(0.3, minDomains=dice.randint(2, 5))
        return spread | {"whenUnsatisfiable": "DoNotSchedule"}


def _selects(selector, labels):
    def holds(key, operator, values=()):
        found = labels.get(key) in values if operator.endswith("In") else key in labels
        return found == (operator in ("In", "Exists"))

    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        holds(**each) for each in selector.get("matchExpressions", ())
    )
