"""An empty cluster for one end-to-end test, on the control plane that tests share.

    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1"))
        train = await cluster.create(pod("train", cpu=2))
        assert await cluster.node_of(train) == "n1"

A method that takes an object accepts a manifest, what the API server returned, or a pod's name.
"""

import asyncio
import secrets
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress

from corral.kube.client import open_client
from corral.kube.errors import ApiError
from corral.sandbox.kubelets import open_kubelets
from tests.support import manifests
from tests.support.waiting import eventually

MERGE_PATCH = "application/merge-patch+json"

# What is wiped, in order: first whatever could refuse a deletion, then owners before their pods.
WIPED = {
    "MutatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding": "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicy": "admissionregistration.k8s.io/v1",
    "FlowSchema": "flowcontrol.apiserver.k8s.io/v1",
    "PriorityLevelConfiguration": "flowcontrol.apiserver.k8s.io/v1",
    "CronJob": "batch/v1",
    "Job": "batch/v1",
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "PodDisruptionBudget": "policy/v1",
    "Pod": "v1",
    "PersistentVolumeClaim": "v1",
    "PersistentVolume": "v1",
    "Node": "v1",
    "StorageClass": "storage.k8s.io/v1",
    "CSIDriver": "storage.k8s.io/v1",
    "CSINode": "storage.k8s.io/v1",
    "CSIStorageCapacity": "storage.k8s.io/v1",
    "VolumeAttachment": "storage.k8s.io/v1",
    "ResourceClaimTemplate": "resource.k8s.io/v1",
    "ResourceClaim": "resource.k8s.io/v1",
    "ResourceSlice": "resource.k8s.io/v1",
    "DeviceTaintRule": "resource.k8s.io/v1alpha3",
    "DeviceClass": "resource.k8s.io/v1",
    "PriorityClass": "scheduling.k8s.io/v1",
    "RuntimeClass": "node.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "ClusterRoleBinding": "rbac.authorization.k8s.io/v1",
    "ClusterRole": "rbac.authorization.k8s.io/v1",
    "RoleBinding": "rbac.authorization.k8s.io/v1",
    "Role": "rbac.authorization.k8s.io/v1",
    "Lease": "coordination.k8s.io/v1",
    "ConfigMap": "v1",
    "Secret": "v1",
    "Service": "v1",
    "ServiceAccount": "v1",
    "ResourceQuota": "v1",
    "LimitRange": "v1",
    "Event": "v1",
    "Namespace": "v1",
}
API_SERVERS_OWN_MANAGERS = {"kube-apiserver", "api-priority-and-fairness-config-producer-v1"}


@asynccontextmanager
async def open_cluster(control_plane, kubelet=True):
    """Give an empty cluster and a fresh namespace, and wipe the cluster afterwards.

    With `kubelet`, bound pods run and deletions complete: see `corral.sandbox.kubelets`.
    """
    control_plane.check()
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(open_client(control_plane.kubeconfig, qps=0))
        cluster = Cluster(control_plane, client, f"test-{secrets.token_hex(4)}")
        await cluster.wipe()  # Not every user of the control plane clears up.
        stack.push_async_callback(cluster.wipe)
        await cluster.create(manifests.namespace(cluster.namespace))
        if kubelet:
            cluster.kubelets = await stack.enter_async_context(open_kubelets(client))
        yield cluster


class Cluster:
    def __init__(self, control_plane, client, namespace):
        self.control_plane = control_plane
        self.kubeconfig = control_plane.kubeconfig
        self.client = client
        self.namespace = namespace
        self.kubelets = None
        self._resources = {}

    @property
    def rejections(self):
        """The pods that a kubelet refused. A correct scheduler leaves this empty."""
        return self.kubelets.rejections

    async def create(self, manifest):
        """Create an object, in the test's namespace unless it names one, and return it."""
        path = await self._collection(*self._address(manifest))
        created = await self.client.json("POST", path, body=manifest)
        if manifest["kind"] == "PriorityClass":
            await eventually(lambda: self._admits_priority_class(created))
        return created

    async def create_all(self, manifests):
        """Create objects concurrently, so in no certain order."""
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self.create(manifest)) for manifest in manifests]
        return [task.result() for task in tasks]

    async def get(self, target):
        """Return the object as it is now, or None if there is none."""
        with _ignoring(404):
            return await self.client.json("GET", await self.path_of(target))
        return None

    async def list(self, kind, *, api_version=None, namespace=None, labels="", fields=""):
        """List a kind in the test's namespace, or with `namespace=""` in all of them."""
        api_version = api_version or WIPED[kind]
        namespace = self.namespace if namespace is None else namespace
        path = await self._collection(api_version, kind, namespace)
        selectors = {"labelSelector": labels, "fieldSelector": fields}
        reply = await self.client.json("GET", path, params=selectors)
        items = reply.get("items") or ()  # Kubernetes 1.30 leaves it out of some empty lists.
        return [{"apiVersion": api_version, "kind": kind, **item} for item in items]

    async def patch(self, target, patch, *, subresource=None, content_type=MERGE_PATCH):
        path = await self.path_of(target) + (f"/{subresource}" if subresource else "")
        return await self.client.json("PATCH", path, body=patch, content_type=content_type)

    async def delete(self, target, *, grace=None):
        """Ask for a deletion, of dependants too. `gone` waits for it."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        await self.client.request("DELETE", await self.path_of(target), body=options)

    async def finish(self, pod):
        """Have the kubelet end a pod successfully, and wait until it has."""
        await self.patch(pod, {"metadata": {"annotations": {"corral.io/duration": "0"}}})
        return await self.phase(pod, "Succeeded")

    async def wait_for(self, target, check, timeout=30):
        """Wait until the object exists and `check(object)` is truthy, and return the object."""
        latest = None

        async def passes():
            nonlocal latest
            latest = await self.get(target)
            return latest and check(latest)

        try:
            await eventually(passes, timeout)
        except AssertionError as error:
            status = latest.get("status") if latest else "there is no such object"
            error.add_note(f"{await self.path_of(target)}: {status}")
            raise
        return latest

    async def node_of(self, pod, timeout=30):
        """Wait until a pod is bound, and return its node's name."""
        bound = await self.wait_for(pod, lambda pod: pod["spec"].get("nodeName"), timeout)
        return bound["spec"]["nodeName"]

    async def phase(self, target, phase, timeout=30):
        return await self.wait_for(target, lambda it: it["status"].get("phase") == phase, timeout)

    async def condition(self, target, type, status=None, *, reason=None, message="", timeout=30):
        """Wait for a condition whose message contains `message`, and return the condition."""

        def find(candidate):
            conditions = candidate.get("status", {}).get("conditions") or ()
            wanted = {"type": type, "status": status, "reason": reason}
            return _first_match(conditions, message, wanted)

        return find(await self.wait_for(target, find, timeout))

    async def gone(self, target, timeout=30):
        async def is_gone():
            return await self.get(target) is None

        await eventually(is_gone, timeout)

    async def events(self, target):
        """The events about an object so far, in their core/v1 form, with `message` as the note."""
        target = _as_object(target)
        _, kind, namespace = self._address(target)
        fields = f"involvedObject.kind={kind},involvedObject.name={target['metadata']['name']}"
        events = await self.list("Event", namespace="", fields=fields)
        return [it for it in events if it["involvedObject"].get("namespace") in (None, namespace)]

    async def event(self, target, reason, *, message="", timeout=30):
        """Wait for an event whose message contains `message`, and return the event."""
        events = []

        async def find():
            events[:] = await self.events(target)
            return _first_match(events, message, {"reason": reason})

        try:
            return await eventually(find, timeout)
        except AssertionError as error:
            error.add_note(f"events: {[(it['reason'], it.get('message')) for it in events]}")
            raise

    async def kubectl(self, *arguments, input=""):
        """Run kubectl in the test's namespace and return its output. It must succeed."""
        process = await asyncio.create_subprocess_exec(
            self.control_plane.kubectl,
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.control_plane.directory / 'kubectl'}",
            f"--namespace={self.namespace}",
            *map(str, arguments),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        try:
            async with asyncio.timeout(120):
                output, errors = await process.communicate(input.encode() or b"\n")
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        assert process.returncode == 0, f"kubectl {arguments} failed: {errors.decode()}"
        return output.decode()

    async def path_of(self, target):
        target = _as_object(target)
        return f"{await self._collection(*self._address(target))}/{target['metadata']['name']}"

    async def wipe(self):
        """Remove every object that the API server did not make, ignoring grace and finalizers."""
        async with asyncio.timeout(120):
            # A controller can still create something from an owner that has just gone.
            while leftovers := await self._leftovers():
                for objects in leftovers:
                    await asyncio.gather(*map(self._remove, objects))

    async def _leftovers(self):
        groups = (await self.client.json("GET", "/apis"))["groups"]
        served = {"v1"} | {it["groupVersion"] for group in groups for it in group["versions"]}
        kinds = [kind for kind, version in WIPED.items() if version in served]
        lists = await asyncio.gather(*(self.list(kind, namespace="") for kind in kinds))
        lists = [[it for it in objects if not _is_built_in(it)] for objects in lists]
        return [objects for objects in lists if objects]

    async def _remove(self, target):
        with _ignoring(404, 409):
            # A definition's finalizer is what removes its custom objects.
            if (
                target["metadata"].get("finalizers")
                and target["kind"] != "CustomResourceDefinition"
            ):
                await self.patch(target, {"metadata": {"finalizers": None}})
            await self.delete(target, grace=0)
            if target["kind"] == "Namespace":
                # Its controller would take five seconds or more to find it empty.
                emptied = manifests.namespace(target["metadata"]["name"])
                await self.client.request(
                    "PUT", f"{await self.path_of(target)}/finalize", body=emptied
                )

    async def _admits_priority_class(self, priority_class):
        """Admission reads classes from a cache, which may still hold none or a namesake."""
        probe = manifests.pod("probe", priorityClassName=priority_class["metadata"]["name"])
        path = await self._collection("v1", "Pod", "kube-public")
        with _ignoring(403):
            admitted = await self.client.json("POST", path, body=probe, params={"dryRun": "All"})
            return admitted["spec"]["priority"] == priority_class["value"]
        return False

    def _address(self, target):
        namespace = target["metadata"].get("namespace") or self.namespace
        return target["apiVersion"], target["kind"], namespace

    async def _collection(self, api_version, kind, namespace):
        group = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
        if (api_version, kind) not in self._resources:
            for resource in (await self.client.json("GET", group))["resources"]:
                if "/" not in resource["name"]:
                    self._resources[api_version, resource["kind"]] = resource
        resource = self._resources[api_version, kind]
        scope = f"/namespaces/{namespace}" if resource["namespaced"] and namespace else ""
        return f"{group}{scope}/{resource['name']}"


def _as_object(target):
    return manifests.manifest("v1", "Pod", target) if isinstance(target, str) else target


def _first_match(candidates, message, wanted):
    for candidate in candidates:
        agrees = all(value in (None, candidate.get(key)) for key, value in wanted.items())
        if agrees and message in candidate.get("message", ""):
            return candidate
    return None


def _is_built_in(candidate):
    return any(
        entry["manager"] in API_SERVERS_OWN_MANAGERS and "subresource" not in entry
        for entry in candidate["metadata"].get("managedFields", ())
    )


@contextmanager
def _ignoring(*statuses):
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise
