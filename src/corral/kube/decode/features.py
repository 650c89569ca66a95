"""The features that a pod needs its node to declare.

No pod names them. As in kube-scheduler, each follows from a field that an older kubelet would
ignore. The rules are those of `nodedeclaredfeatures` in k8s.io/component-helpers for 1.37.
"""

from collections.abc import Sequence

from corral.kube.decode.requests import WireContainer


def read_features(
    containers: Sequence[WireContainer], *, host_network: bool, host_users: bool
) -> tuple[str, ...]:
    """Return the features' names, in order. `containers` includes the init containers."""
    actions = {rule.action for each in containers for rule in each.restart_policy_rules}
    mounts = (mount for each in containers for mount in each.volume_mounts)
    needed = {
        "RestartAllContainersOnContainerExits": "RestartAllContainers" in actions,
        "UserNamespacesHostNetworkSupport": host_network and not host_users,
        "VolumeBindMountOptions": any(mount.bind_mount_options for mount in mounts),
    }
    return tuple(name for name, is_needed in needed.items() if is_needed)
