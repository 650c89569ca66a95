"""Random classes, drivers, volumes and claims, in every state that a scheduler can meet."""

from itertools import count

from tests.differential.dice import HOST, ZONE, ZONES
from tests.differential.scenario import LATER
from tests.support import manifests

_API = "storage.k8s.io/v1"
_PLAIN, _METERED, _EBS = "plain.example.com", "metered.example.com", "ebs.csi.aws.com"
_OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
_REGION = "topology.kubernetes.io/region"
_PLACES = {ZONE: ZONES, _OLD_ZONE: ZONES, _REGION: ("eu", "us")}
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_BOUND = {"pv.kubernetes.io/bind-completed": "yes"}
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_ONCE, _ONE_POD, _MANY = "ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"
_GRADES = {"grade": ("gold", "iron")}
_DELAYED_CLASSES = ("local", "local", "zonal", "metered", "metered", "in-tree")


class Storage:
    def __init__(self, dice, scenario, nodes, namespaces):
        self.dice = dice
        self.add = scenario.add
        self.nodes = nodes
        self.claims = {namespace: [] for namespace in namespaces}
        self.serials = count()
        self.favourite_disk = dice.choice(
            ("awsElasticBlockStore", "gcePersistentDisk", "iscsi", "rbd")
        )

    def node_labels(self):
        return self.dice.labels({_OLD_ZONE: ZONES, _REGION: _PLACES[_REGION]}, 0.25)

    def build(self):
        self._classes()
        for node in self.nodes:
            self._drivers_on(node)
        for _ in range(self.dice.randint(4, 10)):
            self._free_volume(self.dice.choice(("local", "local", "local", "zonal")))
        for (namespace, names), number in zip(self.claims.items(), (12, 4, 3), strict=True):
            for _ in range(number):
                names.append(f"claim-{next(self.serials)}")
                self._claim(names[-1], namespace)

    def mount(self, pod, probability):
        dice, metadata = self.dice, pod["metadata"]
        if not dice.chance(probability):
            return
        volumes = pod["spec"]["volumes"] = []
        for number in range(dice.choice((1, 1, 1, 2, 2, 3))):
            name, roll = f"v{number}", dice.random()
            if roll < 0.3:
                source = self._inline_disk()
            elif roll < 0.42:
                source = self._ephemeral(metadata, name, is_bound="nodeName" in pod["spec"])
            else:
                claim = dice.choice(self.claims[metadata["namespace"]]) if roll < 0.98 else "absent"
                source = {"persistentVolumeClaim": {"claimName": claim}}
            volumes.append({"name": name, **source})

    def _classes(self):
        dice, add = self.dice, self.add

        def topologies():
            key, values = dice.choice(((ZONE, ZONES), (ZONE, ZONES), ("rack", ("r1", "r2", "r3"))))
            return [
                {"matchLabelExpressions": [{"key": key, "values": [value]}]}
                for value in dice.some(values)
            ]

        add(manifests.storage_class("local"))
        add(manifests.storage_class("instant", provisioner=_PLAIN, volumeBindingMode="Immediate"))
        add(manifests.storage_class("in-tree", provisioner="kubernetes.io/aws-ebs"))
        for name, driver, probability in (("zonal", _PLAIN, 0.8), ("metered", _METERED, 0.2)):
            allowed = dice.maybe(probability, allowedTopologies=topologies())
            add(manifests.storage_class(name, provisioner=driver, **allowed))
            spec = {"storageCapacity": driver == _METERED and dice.chance(0.9)}
            add(manifests.manifest(_API, "CSIDriver", driver, spec=spec))
        for number in range(dice.randint(2, 5)):
            where = dice.selector({ZONE: ZONES, HOST: self.nodes})
            add(
                manifests.manifest(
                    _API,
                    "CSIStorageCapacity",
                    f"room-{number}",
                    namespace=dice.choice(list(self.claims)),
                    storageClassName=dice.choice(("metered", "metered", "metered", "zonal")),
                    **dice.maybe(0.9, nodeTopology=where, capacity=f"{dice.randint(1, 8)}Gi"),
                    **dice.maybe(0.3, maximumVolumeSize=f"{dice.randint(1, 6)}Gi"),
                )
            )

    def _drivers_on(self, node):
        dice = self.dice
        drivers = [
            {"name": name, "nodeID": node}
            | dice.maybe(0.8, allocatable={"count": dice.choice((0, 1, 1, 1, 2, 2, 3))})
            for name in (_PLAIN, _METERED, _EBS)
            if dice.chance(0.85)
        ]
        migrated = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}
        if dice.chance(0.85):
            annotations = migrated if dice.chance(0.7) else None
            spec = {"drivers": drivers}
            self.add(manifests.manifest(_API, "CSINode", node, annotations=annotations, spec=spec))

    def _size(self, most):
        """No two are equal: kube-scheduler breaks such ties by the order of a hash map."""
        return f"{self.dice.randint(1, most) * 1024 - next(self.serials)}Mi"

    def _volume(self, storage_class, modes, *, pinned):
        dice, name = self.dice, f"volume-{next(self.serials)}"
        spec = {
            "capacity": {"storage": self._size(6)},
            "accessModes": modes,
            "storageClassName": storage_class,
        }
        if dice.chance(0.1) and modes != [_ONE_POD]:
            spec["awsElasticBlockStore"] = {"volumeID": f"vol-{dice.randint(1, 4)}"}
        elif dice.chance(0.85):
            handle = "shared" if dice.chance(0.15) else name
            spec["csi"] = {"driver": dice.choice((_PLAIN, _METERED)), "volumeHandle": handle}
        else:
            spec["nfs"] = {"server": "files.invalid", "path": "/"}
        if dice.chance(pinned):
            key, values = dice.choice(((HOST, self.nodes), (ZONE, ZONES)))
            here = {"key": key, "operator": "In", "values": dice.some(values)}
            simple = {"nodeSelectorTerms": [{"matchExpressions": [here]}]}
            required = simple if dice.chance(0.6) else dice.node_selector(self.nodes)
            spec["nodeAffinity"] = {"required": required}
        labels = dice.labels(_GRADES, 0.7)
        return manifests.manifest("v1", "PersistentVolume", name, labels=labels, spec=spec)

    def _free_volume(self, storage_class, claim_reference=None):
        dice = self.dice
        volume = self._volume(storage_class, dice.choice(([_ONCE], [_ONCE, _MANY])), pinned=0.9)
        volume["spec"] |= dice.maybe(0.08, volumeMode="Block")
        if "csi" in volume["spec"]:
            volume["spec"] |= dice.maybe(0.08, volumeAttributesClassName="fast")
        if claim_reference:
            volume["spec"]["claimRef"] = claim_reference
        self._perhaps_annotate_class(volume)
        phase = "Available" if dice.chance(0.9) else "Released"
        self.add(volume, status={"phase": phase}, deleted=dice.chance(0.06))

    def _perhaps_annotate_class(self, manifest):
        if self.dice.chance(0.08):
            annotations = manifest["metadata"].setdefault("annotations", {})
            annotations[_OLD_CLASS] = manifest["spec"].pop("storageClassName")

    def _claim(self, name, namespace, owner=None):
        dice = self.dice
        claim = manifests.claim(
            name,
            namespace=namespace,
            storage_class=dice.choice(_DELAYED_CLASSES),
            size=self._size(4),
        )
        claim["metadata"] |= {"annotations": {}, "ownerReferences": [owner] if owner else []}
        reference = {"kind": claim["kind"], "namespace": namespace, "name": name, "uid": LATER}
        status, roll = None, dice.random()
        if roll < 0.48:
            self._bind(claim, reference)
            status = {"phase": "Lost" if dice.chance(0.04) else "Bound"}
        elif roll < 0.96:
            self._delay(claim, reference)
        else:
            claim["spec"]["storageClassName"] = dice.choice(("instant", "absent", ""))
        self._perhaps_annotate_class(claim)
        self.add(claim, status=status, deleted=dice.chance(0.02))

    def _bind(self, claim, reference):
        dice, spec = self.dice, claim["spec"]
        spec["accessModes"] = [_ONE_POD if dice.chance(0.25) else _ONCE]
        volume = self._volume(spec["storageClassName"], spec["accessModes"], pinned=0.35)
        volume["spec"]["claimRef"] = reference
        for key in dice.some(_PLACES, most=1) if dice.chance(0.4) else ():
            volume["metadata"]["labels"][key] = "__".join(dice.some(_PLACES[key]))
        spec["volumeName"] = name = volume["metadata"]["name"]
        if dice.chance(0.97):
            claim["metadata"]["annotations"] |= _BOUND
        if dice.chance(0.97):
            self.add(volume, status={"phase": "Bound"})
        if dice.chance(0.35):
            attachment = {
                "attacher": volume["spec"].get("csi", {}).get("driver", _EBS),
                "nodeName": dice.choice(self.nodes),
                "source": {"persistentVolumeName": name},
            }
            self.add(manifests.manifest(_API, "VolumeAttachment", name, spec=attachment))

    def _delay(self, claim, reference):
        dice, spec = self.dice, claim["spec"]
        spec |= dice.maybe(0.15, accessModes=[_MANY], selector=dice.selector(_GRADES))
        spec |= dice.maybe(0.05, volumeMode="Block", volumeAttributesClassName="fast")
        if dice.chance(0.1):
            claim["metadata"]["annotations"][_SELECTED_NODE] = dice.choice(self.nodes)
        if dice.chance(0.15):
            uid = dice.choice((LATER, "", "of-an-earlier-claim"))
            self._free_volume(spec["storageClassName"], reference | {"uid": uid})

    def _ephemeral(self, metadata, name, *, is_bound):
        """A bound pod owns its claim. Otherwise kube-scheduler fails on other pods."""
        dice, pod = self.dice, metadata["name"]
        uid = LATER if is_bound or dice.chance(0.92) else "of-an-earlier-pod"
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid}
        if dice.chance(0.95):
            owner["controller"] = is_bound or dice.chance(0.95)
            self._claim(f"{pod}-{name}", metadata["namespace"], owner)
        template = manifests.claim(name, storage_class="zonal")["spec"]
        return {"ephemeral": {"volumeClaimTemplate": {"spec": template}}}

    def _inline_disk(self):
        dice = self.dice
        disk = dice.choice("1112")
        monitors = dice.some(("a.invalid", "b.invalid", "c.invalid"))
        target = {"targetPortal": dice.choice(monitors), "lun": dice.randint(0, 1)}
        sources = {
            "awsElasticBlockStore": {"volumeID": f"vol-{disk}"},
            "gcePersistentDisk": {"pdName": f"disk-{disk}"},
            "iscsi": {"iqn": f"iqn.2001-04.invalid.example:{disk}", **target},
            "rbd": {"monitors": monitors, "image": disk, **dice.maybe(0.2, pool="other")},
            "csi": {"driver": _PLAIN},
        }
        kind = self.favourite_disk if dice.chance(0.7) else dice.choice(list(sources))
        return {kind: sources[kind] | dice.maybe(0.4, readOnly=True)}
