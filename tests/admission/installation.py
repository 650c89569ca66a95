"""Installs the admission controller for one test, with only the rights that its manual lists.

The API server dials the Service's cluster IP, which is on loopback. A small relay listens there in
place of kube-proxy, and spreads connections over the replicas that are ready.
"""

import asyncio
import base64
import itertools
import socket
import ssl
from contextlib import asynccontextmanager, suppress

import yaml

from corral import Settings
from corral.admission.controller import AdmissionController
from corral.admission.secret import SECRET
from corral.admission.settings import AdmissionSettings, Timing
from corral.admission.webhooks import MUTATIONS, VALIDATIONS
from corral.kube.client import open_client
from corral.kube.errors import ApiError
from tests.support.checkout import CHECKOUT
from tests.support.cluster import open_cluster
from tests.support.manifests import config_map, manifest, pod
from tests.support.waiting import eventually

RIGHTS = CHECKOUT / "deploy/rbac/admission.yaml"
SERVICE = "yunikorn-admission-controller-service"
USER_INFO = "yunikorn.apache.org/user.info"
ROLE = "corral-admission"
RBAC = "rbac.authorization.k8s.io/v1"
MUTATING = manifest("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", MUTATIONS)
VALIDATING = manifest(MUTATING["apiVersion"], "ValidatingWebhookConfiguration", VALIDATIONS)
AUTHORITIES = manifest("v1", "Secret", SECRET)
QUICK = Timing(trust=1, retire=2.5)
# The sandbox's controllers all act as its administrator.
TRUST_CONTROLLERS = {"admissionController.accessControl.systemUsers": "^admin$"}


@asynccontextmanager
async def open_installation(control_plane, keys=None, kubelet=False):
    """Give an `Installation` with no replica yet. Leaving wipes the cluster, webhooks first."""
    async with open_cluster(control_plane, kubelet=kubelet) as cluster:
        installation = Installation(cluster)
        await installation.install(keys)
        try:
            yield installation
        finally:
            await installation.close()


class Installation:
    def __init__(self, cluster):
        self.cluster = cluster
        self.namespace = cluster.namespace
        self.backends = []
        self.served = set()
        self._turns = itertools.count()
        self._relays = set()
        self._servers = []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    async def install(self, keys):
        cluster = self.cluster
        await self.add_service(SERVICE)
        await cluster.create(AUTHORITIES)
        if keys:
            await cluster.create(config_map(keys))
        self.kubeconfig = cluster.control_plane.kubeconfig_for("admission", self.namespace)
        for role in yaml.safe_load_all(RIGHTS.read_text()):
            await cluster.create(role)
            await self._bind("admission", role["kind"], ROLE, f"{role['kind']}Binding")
        await self._wait_for_rights(self.kubeconfig, "/api/v1/namespaces")
        await self._wait_for_rights(self.kubeconfig, await cluster.path_of(AUTHORITIES))

    async def add_service(self, name):
        spec = {"ports": [{"port": self.port}]}
        await self.relay_for(await self.cluster.create(manifest("v1", "Service", name, spec=spec)))

    async def relay_for(self, service):
        address = (service["spec"]["clusterIP"], self.port)
        assert address[0].startswith("127.")
        listener = socket.create_server(address)
        self._servers.append(await asyncio.start_server(self._relay, sock=listener))

    async def close(self):
        for server in self._servers:
            server.close()
        await self.drop_connections()

    async def drop_connections(self):
        for task in self._relays:
            task.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def controller(self, **options):
        common = Settings(
            kubeconfig=options.pop("kubeconfig", self.kubeconfig),
            namespace=self.namespace,
            listen=options.pop("listen", "127.0.0.1:0"),
        )
        options = {"service_port": self.port, "timing": QUICK} | options
        return AdmissionController(AdmissionSettings(common=common, **options))

    @asynccontextmanager
    async def replica(self, **options):
        """Run a replica behind the Service. The block starts once both webhooks are called."""
        async with self.controller(**options) as controller:
            self.backends.append(address := controller.address)
            try:
                await self.in_force()
                yield controller
            finally:
                self.backends.remove(address)

    async def in_force(self):
        async def both_are_called():
            keys = {"kubernetes.qps": "fast"}
            invalid = config_map(keys, name="yunikorn-defaults", namespace=self.namespace)
            return await self.is_routed() and "fast" in await refusal(self.dry_run(invalid))

        await eventually(both_are_called)

    async def is_routed(self, namespace=None):
        with suppress(ApiError):
            probe = await self.dry_run(plain_pod("probe", namespace=namespace))
            return probe["spec"]["schedulerName"] == "yunikorn"
        return False

    async def dry_run(self, target):
        path = (await self.cluster.path_of(target)).rpartition("/")[0]
        return await self.cluster.client.json("POST", path, body=target, params={"dryRun": "All"})

    @asynccontextmanager
    async def user(self, name):
        """Give the test's cluster as a ServiceAccount that may edit its namespace, and no more."""
        cluster = self.cluster
        kubeconfig = cluster.control_plane.kubeconfig_for(name, cluster.namespace)
        await self._bind(name, "ClusterRole", "edit", "RoleBinding")
        await self._wait_for_rights(kubeconfig, f"/api/v1/namespaces/{cluster.namespace}/pods")
        async with open_client(kubeconfig) as client:
            yield type(cluster)(cluster.control_plane, client, cluster.namespace)

    def user_name(self, account):
        return f"system:serviceaccount:{self.namespace}:{account}"

    async def bundle(self, configuration=MUTATING):
        stored = await self.cluster.get(configuration)
        return stored and base64.b64decode(stored["webhooks"][0]["clientConfig"]["caBundle"])

    async def authorities(self):
        data = (await self.cluster.get(AUTHORITIES)).get("data", {})
        return {key: base64.b64decode(value) for key, value in data.items()}

    async def certificate_of(self, address, trusted):
        """Shake hands as the API server would, and return the certificate, or None if untrusted."""
        context = ssl.create_default_context(cadata=trusted.decode())
        host = f"{SERVICE}.{self.namespace}.svc"
        with suppress(ssl.SSLCertVerificationError):
            _, writer = await asyncio.open_connection(*address, ssl=context, server_hostname=host)
            certificate = writer.get_extra_info("peercert")
            writer.transport.abort()
            return certificate
        return None

    async def _bind(self, account, role_kind, role, kind):
        subject = {"kind": "ServiceAccount", "name": account, "namespace": self.cluster.namespace}
        reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role}
        await self.cluster.create(
            manifest(RBAC, kind, f"test-{account}", subjects=[subject], roleRef=reference)
        )

    async def _wait_for_rights(self, kubeconfig, path):
        async with open_client(kubeconfig) as client:

            async def allowed():
                return not await refusal(client.request("GET", path))

            await eventually(allowed)

    async def _relay(self, reader, writer):
        self._relays.add(task := asyncio.current_task())
        writers = [writer]
        try:
            if self.backends:
                backend = self.backends[next(self._turns) % len(self.backends)]
                self.served.add(backend)
                far_reader, far_writer = await asyncio.open_connection(*backend)
                writers.append(far_writer)
                async with asyncio.TaskGroup() as group:
                    group.create_task(_copy(reader, far_writer))
                    group.create_task(_copy(far_reader, writer))
        except* (OSError, asyncio.CancelledError):
            pass
        finally:
            for each in writers:
                each.transport.abort()
            self._relays.discard(task)


async def _copy(reader, writer):
    while (data := await reader.read(1 << 16)) and not writer.is_closing():
        writer.write(data)
    writer.close()


def plain_pod(name, **options):
    """A pod of somebody who has never heard of Corral."""
    return pod(name, **{"scheduler": "default-scheduler"} | options)


async def refusal(request):
    """Return the API server's message if it refuses the request, else the empty string."""
    try:
        await request
    except ApiError as error:
        return error.message
    return ""
