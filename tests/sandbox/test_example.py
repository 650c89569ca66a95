import os
import signal

from tests.sandbox.test_command import running_sandbox


def test_the_example_job_completes_and_ctrl_c_leaves_nothing(tmp_path):
    with running_sandbox(tmp_path, "--listen=127.0.0.1:0") as (sandbox, kubectl):
        kubectl("wait --for=condition=Complete --timeout=100s job/example")
        assert kubectl().count(" Completed ") == 6
        os.killpg(sandbox.pid, signal.SIGINT)  # As a terminal does.
        assert sandbox.wait(60) == 0
        assert "Traceback" not in sandbox.stderr.read()


def test_the_devices_go_to_the_pods_that_they_suit(tmp_path):
    with running_sandbox(tmp_path, "--devices", "--listen=127.0.0.1:0") as (sandbox, kubectl):
        kubectl("wait --for=jsonpath={.status.ready}=8 --timeout=100s job/train")
        kubectl("wait --for=jsonpath={.status.ready}=4 --timeout=100s job/serve")
        assert kubectl().count(" allocated,reserved ") == 8  # Two nodes have large GPUs.
        sandbox.terminate()
        assert sandbox.wait(60) == 0
