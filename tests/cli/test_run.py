import json
import signal
import socket
import subprocess
import sys

import pytest
import yaml

import corral
from corral.sandbox.credentials import write_kubeconfig
from tests.support.cluster import open_cluster
from tests.support.manifests import config_map, node, pod
from tests.support.proxy import Hang, open_proxy
from tests.support.scheduler import fetch, metrics, open_command, readiness
from tests.support.waiting import eventually


def on(cluster, via=None):
    return "--kubeconfig", (via or cluster).kubeconfig, "--namespace", cluster.namespace


async def stops_cleanly(command, number=signal.SIGTERM):
    command.process.send_signal(number)
    assert await command.exit_status(timeout=5) == 0
    assert json.loads(command.lines[-1])["event"] == "stopped"


async def failure_of(*arguments, status=1):
    """Run the command to its end, and return what it said apart from its log."""
    async with open_command(*arguments) as command:
        assert await command.exit_status() == status
    assert "Traceback" not in command.output
    return "\n".join(line for line in command.lines if not line.startswith("{"))


def test_the_version_needs_no_slow_import():
    command = [sys.executable, "-X", "importtime", "-m", "corral", "--version"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == f"{corral.__version__}\n"
    assert "cyclopts" not in result.stderr


def test_numpy_starts_no_threads_in_the_commands_process():
    code = """
import contextlib, psutil
from corral.__main__ import main
with contextlib.suppress(SystemExit):
    main()
import numpy
print(psutil.Process().num_threads())
"""
    command = [sys.executable, "-c", code, "run", "--listen", "nowhere"]
    assert subprocess.check_output(command, text=True, env={}) == "1\n"


async def test_it_schedules_logs_as_configured_and_exits_on_sigterm(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1"), pod("quiet", scheduler="one")])
        names = ("--scheduler-name", "one", "--scheduler-name", "two")
        environment = {"KUBECONFIG": str(cluster.kubeconfig), "NAMESPACE": cluster.namespace}
        async with open_command(*names, env=environment) as command:
            address = (await command.logged("starting"))["address"]
            await readiness(address, 200)
            await cluster.event("quiet", "Scheduled")

            await cluster.create(config_map({"log.core.scheduler.level": "debug"}))
            await command.logged("configuration reloaded")
            await cluster.create(pod("loud", scheduler="two"))
            await command.logged("", pod=f"{cluster.namespace}/loud", node="n1", level="debug")
            assert "/quiet" not in command.output
            assert (await metrics(address))["corral_config_valid"] == 1

            await stops_cleanly(command)
        assert all(json.loads(line)["level"] in ("info", "debug") for line in command.lines)


async def test_a_kubeconfig_without_an_authority_uses_the_systems(control_plane, tmp_path):
    config = yaml.safe_load(control_plane.kubeconfig.read_text())
    config["clusters"][0]["cluster"] = {"server": control_plane.server}
    (kubeconfig := tmp_path / "config").write_text(json.dumps(config))
    system = {"SSL_CERT_FILE": str(control_plane.ca_file)}
    async with open_command("--kubeconfig", kubeconfig, env=system) as command:
        assert await command.logged("ready")


async def test_it_exits_on_sigint_while_the_api_server_hangs(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create_all([node("n1"), pod("train")])
        rule = proxy.inject(Hang(), "POST", times=None)
        async with open_command(*on(cluster, proxy)) as command:
            await eventually(lambda: rule.hits)
            with control_plane.api_server_frozen():
                await stops_cleanly(command, signal.SIGINT)


async def test_it_exits_on_sigterm_while_a_frozen_server_holds_up_the_start(control_plane):
    with control_plane.api_server_frozen():
        async with open_command("--kubeconfig", control_plane.kubeconfig) as command:
            address = (await command.logged("starting"))["address"]
            await readiness(address, 503, "reading the cluster")
            await stops_cleanly(command)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
async def test_it_exits_on_a_signal_during_its_imports(tmp_path, number):
    (tmp_path / "cyclopts.py").write_text("print('importing', flush=True)\nwhile True: pass")
    async with open_command(env={"PYTHONPATH": str(tmp_path)}) as command:
        await eventually(lambda: command.lines)
        command.process.send_signal(number)
        assert await command.exit_status(timeout=5) == 0
    assert command.lines == ["importing"]


async def test_an_unreachable_server_is_retried_logged_and_shown(control_plane, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{closed.getsockname()[1]}"
        kubeconfig = write_kubeconfig(
            tmp_path / "config", server=server, ca_file=control_plane.ca_file, token="any"
        )
        async with open_command("--kubeconfig", kubeconfig) as command:
            address = (await command.logged("starting"))["address"]
            await readiness(address, 503, f"cannot reach the API server at {server}")
            await eventually(lambda: command.output.count("cannot list pods") > 2)
            assert await fetch(address, "/healthz") == (200, "ok\n")
            await stops_cleanly(command)


async def test_a_crash_is_logged_and_the_exit_is_not_zero(control_plane):
    sabotage = (
        "from corral.kube.writer import Writer; del Writer.perform;"
        "from corral.__main__ import main; main()"
    )
    async with open_cluster(control_plane) as cluster:
        program = (sys.executable, "-c", sabotage)
        async with open_command(*on(cluster), program=program) as command:
            await command.logged("ready")
            await cluster.create_all([node("n1"), pod("train")])
            assert await command.exit_status() == 1
            assert "AttributeError" in (await command.logged("the scheduler failed"))["exception"]


async def test_a_stop_that_drags_on_is_cut_short():
    stuck = """
import asyncio, time
from corral.service import lifecycle, logs, process

class Stuck(lifecycle.Service):
    async def _set_up(self, scope):
        scope.defer(lambda: time.sleep(60))
        print("ready", flush=True)

logs.configure("json")
process.STOP_SECONDS = 0.1
process.run_until_signalled(Stuck())
"""
    async with open_command(program=(sys.executable, "-c", stuck)) as command:
        await eventually(lambda: command.lines)
        command.process.terminate()
        assert await command.exit_status() == 0
        await command.logged("exiting before the stop is complete")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--listen", "9080"], "error: cannot listen on '9080': give HOST:PORT"),
        (["--namespace", "a/b"], "error: the namespace 'a/b' is not a valid name"),
        (["--tls-cert", "absent", "--tls-key", "absent"], "error: cannot read absent: No such"),
    ],
)
async def test_a_bad_option_gets_one_message(arguments, expected):
    assert (await failure_of(*arguments)).startswith(expected)


async def test_a_usage_error_names_the_option():
    assert "--log-format" in await failure_of("--log-format", "xml", status=2)


@pytest.mark.parametrize("content", [None, "clusters: [", "just \x1b[2J words"])
async def test_a_missing_or_broken_kubeconfig_gets_one_message(tmp_path, content):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    message = await failure_of("--kubeconfig", path)
    assert message.startswith("error: ")
    assert str(path) in message
    assert message.isprintable()


async def test_a_busy_port_gets_one_message(control_plane):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        message = await failure_of("--kubeconfig", control_plane.kubeconfig, "--listen", listen)
    assert message == f"error: cannot listen on {listen}: address already in use"


async def test_refused_credentials_get_one_message(control_plane):
    async with open_proxy(control_plane, token="not-a-token") as proxy:
        message = await failure_of("--kubeconfig", proxy.kubeconfig)
    assert message.isprintable()
    assert "401 Unauthorized" in message


async def test_a_missing_permission_gets_one_message(control_plane):
    async with open_cluster(control_plane) as cluster:
        kubeconfig = control_plane.kubeconfig_for("powerless", cluster.namespace)
        message = await failure_of("--kubeconfig", kubeconfig)
    assert message.isprintable()
    assert 'powerless" cannot list resource' in message


async def test_an_invalid_configuration_gets_a_line_for_each_problem(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(config_map({"queues.yaml": "partitions: [", "kubernetes.qps": "x"}))
        heading, *problems = (await failure_of(*on(cluster))).splitlines()
    assert heading == "error: the configuration is invalid:"
    assert len(problems) == 2
    assert all(line.startswith("  ConfigMap yunikorn-configs, key ") for line in problems)
