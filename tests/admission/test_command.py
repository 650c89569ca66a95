import json
import os
import signal
import sys
from contextlib import asynccontextmanager

import pytest

from corral.cli.admission import admission
from corral.web.address import Address
from tests.admission.installation import MUTATING, ROLE, VALIDATING, open_installation, plain_pod
from tests.support.manifests import config_map
from tests.support.scheduler import open_program
from tests.support.waiting import eventually


@asynccontextmanager
async def open_admission(site, *arguments, listen="127.0.0.1:0"):
    async with open_program(
        *(sys.executable, "-m", "corral", "admission", f"--listen={listen}"),
        *(f"--kubeconfig={site.kubeconfig}", f"--service-port={site.port}", *arguments),
        env=os.environ | {"NAMESPACE": site.namespace},
    ) as command:
        yield command
    assert "Traceback" not in command.output


async def test_it_serves_renews_stops_and_unregisters(control_plane):
    async with open_installation(control_plane) as site:
        options = ("--scheduler-name=yunikorn", f"--owner-cluster-role={ROLE}")
        async with open_admission(site, *options, "--timeout-seconds=5") as command:
            address = Address.parse((await command.logged("starting"))["address"])
            site.backends.append(address)
            await command.logged("ready")
            await site.in_force()
            stored = await site.cluster.get(MUTATING)
            assert stored["metadata"]["ownerReferences"][0]["name"] == ROLE
            assert stored["webhooks"][0]["timeoutSeconds"] == 5
            other = await site.dry_run(plain_pod("other", scheduler="corral"))
            assert "labels" not in other["metadata"]

            bundle = await site.bundle()
            before = await site.certificate_of(address, bundle)

            async def renewed():
                now = await site.certificate_of(address, bundle)
                return now["serialNumber"] != before["serialNumber"]

            command.process.send_signal(signal.SIGUSR1)
            await eventually(renewed)

            command.process.send_signal(signal.SIGTERM)
            assert await command.exit_status(timeout=5) == 0
            assert json.loads(command.lines[-1])["event"] == "stopped"
            assert all(json.loads(line)["level"] == "info" for line in command.lines)

        async with open_admission(site, "--unregister") as command:
            assert await command.exit_status() == 0
        assert command.lines == [
            f"deleted {it['metadata']['name']}" for it in (MUTATING, VALIDATING)
        ]
        assert not await site.cluster.get(MUTATING)
        assert not await site.cluster.get(VALIDATING)


async def test_a_bad_expression_or_a_busy_port_stops_the_start(control_plane):
    key = "admissionController.filtering.processNamespaces"
    async with open_installation(control_plane) as site:
        async with (
            site.controller() as other,
            open_admission(site, listen=other.address) as command,
        ):
            assert await command.exit_status() == 1
            assert command.lines == [
                f"error: cannot listen on {other.address}: address already in use"
            ]
        await site.cluster.create(config_map({key: "*"}))
        async with open_admission(site) as command:
            assert await command.exit_status() == 1
        assert command.lines[-2] == "error: the settings are invalid:"
        assert f'yunikorn-configs, key {key}: "*" is not a regular expression' in command.lines[-1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"listen": "9089"}, "give HOST:PORT"),
        ({"service_port": 0}, "port 0 is not from 1 to 65535"),
        ({"timeout_seconds": 31}, "31 s is not from 1 to 30"),
        ({"namespace_selector": "batch=yes"}, "Give a label selector in JSON"),
        ({"namespace_selector": '{"batch":"yes"}'}, "unknown field `batch`"),
        ({"scheduler_service_account": "system:serviceaccount:a:b"}, "give the name alone"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(SystemExit, match=cause):
        admission(**options)
