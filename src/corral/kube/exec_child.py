"""The child process in which the official client runs an exec plugin.

The library blocks, has no deadline and is slow to import, so it stays out of the scheduler's
process. It reads a kubeconfig's `exec` and `cluster` as JSON, and prints the credential's `status`
or the `error`. It runs as a script and imports nothing from Corral.
"""

import json
import os
import subprocess
import sys


def ask_library() -> None:
    from kubernetes.config.exec_provider import ExecProvider
    from kubernetes.config.kube_config import ConfigNode

    request = json.load(sys.stdin)
    plugin = request["exec"]
    relayed = [sys.executable, "-I", "-S", __file__, plugin["command"], *plugin["args"]]
    plugin["command"], *plugin["args"] = relayed
    os.dup2(sys.stderr.fileno(), sys.stdin.fileno())  # The only descriptor that `relay` inherits.
    try:
        cluster = ConfigNode("cluster", request["cluster"])
        answer = {"status": ExecProvider(ConfigNode("exec", plugin), None, cluster).run()}
    except Exception as error:  # It raises whatever a plugin's odd output makes its code raise.
        answer = {"error": str(error).removeprefix("exec: ")}
    json.dump(answer, sys.stdout)


def relay(argv: list[str]) -> None:
    """Stand between the library and a plugin, where the library is stricter than kubectl.

    It would wait for as long as an agent, such as ssh's, holds the plugin's standard error. It
    would also refuse a credential that leaves out its `kind`.
    """
    try:
        result = subprocess.run(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=sys.stdin.fileno()
        )
    except OSError as error:
        sys.exit(f"It cannot be run: {error.strerror}")
    sys.stdout.buffer.write(result.stdout.replace(b"{", b'{"kind":"ExecCredential",', 1))
    sys.exit(result.returncode)


if __name__ == "__main__":
    if sys.argv[1:]:
        relay(sys.argv[1:])
    else:
        ask_library()
