"""`corral sandbox`, as a user runs it."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from corral.sandbox.programs import OLDEST, RELEASES
from tests.sandbox.leftovers import still_running

COMMAND = [Path(sys.executable).with_name("corral"), "sandbox"]


@contextmanager
def running_sandbox(home, *flags):
    """Give the process, and a runner of the lines that it suggests. Check that it cleans up."""
    with subprocess.Popen(
        [*COMMAND, *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as sandbox:
        try:
            export = next((line for line in sandbox.stdout if "export KUBECONFIG=" in line), None)
            assert export, sandbox.stderr.read()
            suggestion = sandbox.stdout.readline()
            descendants = psutil.Process(sandbox.pid).children(recursive=True)
            assert {"etcd", "kube-apiserver"} < {process.name() for process in descendants}

            def kubectl(arguments=None):
                line = f"{suggestion.split(' get ')[0]} {arguments}" if arguments else suggestion
                return subprocess.check_output(
                    export + line, shell=True, text=True, env={"HOME": home}, timeout=120
                )

            yield sandbox, kubectl
            sandbox.wait(60)
        finally:
            sandbox.kill()
    assert still_running(descendants) == []
    assert not Path(export.partition("=")[2]).parent.exists()


def test_the_example_runs_on_the_oldest_kubernetes(tmp_path):
    flags = f"--kubernetes-version={OLDEST}", "--listen=127.0.0.1:0"
    with running_sandbox(tmp_path, *flags) as (sandbox, kubectl):
        assert f'"gitVersion": "v{RELEASES[OLDEST]}"' in kubectl("get --raw /version")
        kubectl("wait job/example --for=condition=Complete --timeout=100s")
        sandbox.terminate()
        assert sandbox.wait(60) == 0


def test_the_scheduler_can_be_a_deployments_pod(tmp_path):
    flag = "--deployment=yunikorn/yunikorn-scheduler:main=corral run --listen $POD_IP:9080"
    with running_sandbox(tmp_path, flag) as (sandbox, kubectl):
        kubectl("wait job/example --for=condition=Complete --timeout=100s")
        kubectl("-n yunikorn wait serviceaccount/default --for=create")
        assert "127.89." in kubectl("-n yunikorn logs deployment/yunikorn-scheduler -c main")
        pods = psutil.Process(sandbox.pid).children()
        sandbox.terminate()
        assert (sandbox.wait(60), sandbox.stderr.read()) == (0, "")
    assert still_running(pods) == []


def test_a_program_that_dies_ends_the_sandbox_with_its_log(tmp_path):
    with running_sandbox(tmp_path, "--no-scheduler", "--nodes=2") as (sandbox, kubectl):
        assert kubectl("get nodes").count(" Ready ") == 2
        assert "job.batch/example" in kubectl()
        [etcd] = [it for it in psutil.Process(sandbox.pid).children() if it.name() == "etcd"]
        etcd.kill()
        assert sandbox.wait(60) == 1
        errors = sandbox.stderr.read()
    assert "etcd died of signal 9. Its log ends:" in errors
    assert "Traceback" not in errors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_start_leaves_nothing(tmp_path, number):
    os.mkfifo(tmp_path / "started")
    slow = tmp_path / "etcd"
    slow.write_text(f"#!/bin/sh\npwd > {tmp_path}/started; exec sleep 600\n")
    slow.chmod(0o755)
    with subprocess.Popen([*COMMAND, "--etcd", slow], stderr=subprocess.PIPE, text=True) as sandbox:
        try:
            directory = Path((tmp_path / "started").read_text().strip())
            descendants = psutil.Process(sandbox.pid).children(recursive=True)
        finally:
            sandbox.send_signal(number)
        assert (sandbox.stderr.read(), sandbox.wait()) == ("", 0)
    assert still_running(descendants) == []
    assert not directory.exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--listen=9080", "cannot listen on '9080': give HOST:PORT"),
        ("--kubernetes-version=1.29", "--kubernetes-version must be one of 1.30, 1.31, "),
        ("--deployment=Web=sleep 1", "--deployment must be [NAMESPACE/]NAME[:CONTAINER]=COMMAND"),
        ("--deployment=web", "--deployment web has no command"),
        ("--deployment=web=sleep '1", "No closing quotation"),
        ("--deployment=web=./no-such-program", "'./no-such-program' is no program"),
        ("--bin-dir=/no/such/place", "/no/such/place/kubectl does not exist"),
    ],
)
def test_a_bad_flag_gives_one_line(flag, message):
    result = subprocess.run([*COMMAND, flag], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert message in line
