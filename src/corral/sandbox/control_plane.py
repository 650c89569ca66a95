"""A real etcd, kube-apiserver and kube-controller-manager, on loopback, for one block."""

import contextlib
import http.client
import json
import os
import platform
import random
import shutil
import signal
import socket
import ssl
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from corral.sandbox.credentials import create_credentials, write_kubeconfig
from corral.sandbox.errors import SandboxError
from corral.sandbox.processes import Process, ProcessGroup, open_process_group
from corral.sandbox.programs import Programs

_HOST = "127.0.0.1"
_REQUEST_TIMEOUT = 10
# Below the ephemeral range, so that no outgoing connection takes a port during a restart.
_PORTS = range(15000, 32000)
# No node lifecycle controller: simulated kubelets send no heartbeats.
_CONTROLLERS = (
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "ephemeral-volume",
    "garbagecollector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "pv-protection",
    "pvc-protection",
    "replicaset",
    "resourceclaim-controller",
    "resourcequota",
    "statefulset",
    "ttl-after-finished",
)
DEVICE_GATES = ",".join(
    f"DRA{name}=true"
    for name in (
        "ConsumableCapacity",
        "DeviceBindingConditions",
        "DeviceTaints",
        "ExtendedResource",
        "PartitionableDevices",
    )
)
"""The features of devices that are alpha in Kubernetes 1.34."""


class ControlPlane:
    """A running control plane. Its methods block; `open_control_plane` makes one."""

    def __init__(
        self,
        group: ProcessGroup,
        programs: Programs,
        ready_timeout: float,
        devices: bool,
        audited: Sequence[str],
    ) -> None:
        self._audited = audited
        self.has_device_gates = devices
        self._gates = [f"--feature-gates={DEVICE_GATES}"] if devices else []
        self._group = group
        self._programs = programs
        self._ready_timeout = ready_timeout
        self._running: dict[str, Process] = {}
        self._credentials = create_credentials(group.directory)
        self._port, self._etcd_port, self._peer_port = _free_ports(3)

        self.directory = group.directory
        """Holds each program's log, as NAME.log. It is removed at exit."""
        self.server = f"https://{_HOST}:{self._port}"
        self.token = self._credentials.token
        self.ca_file = self._credentials.ca_file
        self.kubeconfig = self._write_kubeconfig("kubeconfig", self.token)
        self._tls = ssl.create_default_context(cafile=self.ca_file)

    @property
    def kubectl(self) -> Path:
        return self._programs.find("kubectl")

    @property
    def helm(self) -> Path:
        return self._programs.find("helm")

    @property
    def kube_scheduler(self) -> Path:
        return self._programs.find("kube-scheduler")

    @property
    def yunikorn(self) -> Path:
        """No package has it, so it must have been named."""
        return self._programs.find("yunikorn")

    def check(self) -> None:
        """Raise `SandboxError`, with the end of its log, if a program has died."""
        for process in self._running.values():
            process.check()

    def server_tls(self) -> ssl.SSLContext:
        """For another server on the API server's address, such as a kubelet."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._credentials.certificate_file, self._credentials.key_file)
        return context

    def service_account_token(self, name: str, namespace: str = "default") -> str:
        """Return a token for a ServiceAccount, which is created if need be, with no roles."""
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        self._post(accounts, {"metadata": {"name": name}}, tolerate=http.HTTPStatus.CONFLICT)
        return str(self._post(f"{accounts}/{name}/token", {"spec": {}})["status"]["token"])

    def kubeconfig_for(self, service_account: str, namespace: str = "default") -> Path:
        """Return a kubeconfig that acts as a ServiceAccount for an hour."""
        token = self.service_account_token(service_account, namespace)
        return self._write_kubeconfig(f"kubeconfig_{namespace}_{service_account}", token)

    def restart_api_server(self) -> None:
        """Kill the API server, and return once a new one is ready at the same address."""
        with self.api_server_down():
            pass

    @contextlib.contextmanager
    def api_server_down(self) -> Iterator[None]:
        """Refuse connections for one block."""
        self._running.pop("kube-apiserver").stop()
        try:
            yield
        finally:
            self._start_api_server()

    @contextlib.contextmanager
    def api_server_frozen(self) -> Iterator[None]:
        """Accept connections but answer nothing for one block."""
        pid = self._running["kube-apiserver"].pid
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def compact(self, revision: int) -> None:
        """Have etcd forget the history before a resource version, if it has not already."""
        status, reply = self._ask_etcd(
            "POST", "/v3/kv/compaction", json.dumps({"revision": revision}), _REQUEST_TIMEOUT
        )
        if status != http.HTTPStatus.OK and b"has been compacted" not in reply:
            cause = reply.decode(errors="replace")
            raise SandboxError(f"etcd cannot compact to revision {revision}: {cause}")

    def stop_and_save(self, destination: Path) -> None:
        """Stop for good, and leave the cluster's state where `saved_state` can start from it."""
        etcd = self._running.pop("etcd")
        while self._running:
            self._running.popitem()[1].stop()
        etcd.stop(grace=30)
        shutil.move(self.directory / "etcd", destination)

    def _start_etcd(self) -> None:
        clients, peers = f"http://{_HOST}:{self._etcd_port}", f"http://{_HOST}:{self._peer_port}"
        self._start(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            # A lone member still waits for an election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
            # Nearly the default. Left unsaid, etcd maps 10 GB, which fails under `ulimit -v`.
            "--quota-backend-bytes=2000000000",
        ).wait_until(self._etcd_is_ready, self._ready_timeout)

    def _start_api_server(self) -> None:
        files = self._credentials
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://{_HOST}:{self._etcd_port}",
            f"--bind-address={_HOST}",
            f"--advertise-address={_HOST}",
            f"--secure-port={self._port}",
            f"--tls-cert-file={files.certificate_file}",
            f"--tls-private-key-file={files.key_file}",
            f"--token-auth-file={files.token_file}",
            f"--service-account-key-file={files.service_account_key_file}",
            f"--service-account-signing-key-file={files.service_account_key_file}",
            f"--service-account-issuer={self.server}",
            "--authorization-mode=RBAC",
            "--endpoint-reconciler-type=none",
            # Streamed lists need a newer etcd than conda-forge has. With them on, the server takes
            # a watch that asks for bookmarks and names no version for one, and answers 500.
            "--feature-gates=WatchList=false",
            *self._gates,
            *["--runtime-config=resource.k8s.io/v1alpha3=true"] * self.has_device_gates,
            # On loopback, since the API server dials a webhook's cluster IP.
            "--service-cluster-ip-range=127.77.0.0/24",
            # Each of these waits on a controller that is not running.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self._audit_flags(),
        ).wait_until(
            partial(self._serves, "/readyz", "/api/v1/namespaces/default"), self._ready_timeout
        )

    def _audit_flags(self) -> list[str]:
        if not self._audited:
            return []
        rules = [{"level": "Metadata", "users": list(self._audited)}]
        policy = self.directory / "audit-policy.json"
        policy.write_text(
            json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules})
        )
        return [f"--audit-policy-file={policy}", f"--audit-log-path={self.directory}/audit.log"]

    def _start_controller_manager(self, *more_controllers: str) -> None:
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(_CONTROLLERS + more_controllers)}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
            # The API server streams no lists, and each attempt would log an error.
            "--feature-gates=WatchListClient=false",
            *self._gates,
            "--pvclaimbinder-sync-period=1s",
            f"--flex-volume-plugin-dir={self.directory / 'volume-plugins'}",
        ).wait_until(self._controllers_are_ready, self._ready_timeout)

    def _start(self, name: str, *flags: str) -> Process:
        # Not the user's environment: its proxies and ETCD_* variables would change the programs.
        environment = {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(self.directory)}
        if platform.machine() in ("aarch64", "arm64"):
            environment["ETCD_UNSUPPORTED_ARCH"] = "arm64"
        process = self._group.start(name, [self._programs.find(name), *flags], environment)
        self._running[name] = process
        return process

    def _etcd_is_ready(self) -> bool:
        try:
            return self._ask_etcd("GET", "/health", None, timeout=1)[0] == http.HTTPStatus.OK
        except SandboxError:
            return False

    def _ask_etcd(
        self, method: str, path: str, body: str | None, timeout: float
    ) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection(_HOST, self._etcd_port, timeout=timeout)
        return self._exchange("etcd", connection, method, path, body, {})

    def _serves(self, *paths: str) -> bool:
        try:
            return all(self._request("GET", path)[0] == http.HTTPStatus.OK for path in paths)
        except SandboxError:
            return False

    def _controllers_are_ready(self) -> bool:
        # It has no port to ask, but this role has no rules until its controllers are at work.
        _, role = self._request("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/view")
        return bool(json.loads(role).get("rules"))

    def _post(self, path: str, body: object, tolerate: int | None = None) -> Any:
        status, reply = self._request("POST", path, json.dumps(body))
        if status not in (http.HTTPStatus.CREATED, tolerate):
            raise SandboxError(f"POST {path} answered {status}: {reply.decode(errors='replace')}")
        return json.loads(reply)

    def _request(self, method: str, path: str, body: str | None = None) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        connection = http.client.HTTPSConnection(
            _HOST, self._port, timeout=_REQUEST_TIMEOUT, context=self._tls
        )
        return self._exchange(self.server, connection, method, path, body, headers)

    def _exchange(
        self,
        peer: str,
        connection: http.client.HTTPConnection,
        method: str,
        path: str,
        body: str | None,
        headers: dict[str, str],
    ) -> tuple[int, bytes]:
        try:
            with contextlib.closing(connection):
                connection.request(method, path, body, headers)
                response = connection.getresponse()
                return response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            self.check()
            raise SandboxError(f"{method} {path} at {peer} failed: {error}") from error

    def _write_kubeconfig(self, name: str, token: str) -> Path:
        return write_kubeconfig(
            self.directory / name, server=self.server, ca_file=self.ca_file, token=token
        )


@contextlib.contextmanager
def open_control_plane(
    programs: Programs | None = None,
    *,
    controller_manager: bool = True,
    default_accounts: bool = False,
    devices: bool = False,
    saved_state: Path | None = None,
    ready_timeout: float = 120,
    audited: Sequence[str] = (),
) -> Iterator[ControlPlane]:
    """Run a control plane until the block exits, or this process dies. Nothing is left behind.

    It starts empty, or from a copy of what `ControlPlane.stop_and_save` left at `saved_state`.
    Each request of the `audited` users is written to audit.log in its directory.
    With `default_accounts`, each namespace gets its ServiceAccount, which some clients wait for.
    `devices` turns `DEVICE_GATES` on. Raises `SandboxError` if a program is missing, dies or is not
    ready in time.
    """
    programs = programs or Programs()
    if devices and not programs.has_devices:
        raise SandboxError(f"devices need Kubernetes 1.34, and this is {programs.release}")
    # Install, or fail, before any port is chosen.
    for name in ["etcd", "kube-apiserver", *["kube-controller-manager"] * controller_manager]:
        programs.find(name)
    with open_process_group() as group:
        if saved_state:
            shutil.copytree(saved_state, group.directory / "etcd")
        control_plane = ControlPlane(group, programs, ready_timeout, devices, audited)
        control_plane._start_etcd()
        control_plane._start_api_server()
        if controller_manager:
            control_plane._start_controller_manager(*["serviceaccount"] * default_accounts)
        yield control_plane


def _free_ports(count: int) -> list[int]:
    ports: list[int] = []
    # Not the shared generator: processes that seed it alike would choose the same ports.
    for port in random.SystemRandom().sample(_PORTS, 1000):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((_HOST, port))
            ports.append(port)
        if len(ports) == count:
            return ports
    raise SandboxError(f"no free port on {_HOST} between {_PORTS.start} and {_PORTS.stop}")
