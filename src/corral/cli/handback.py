"""`corral handback`."""

import asyncio
import sys

from corral.cli.failures import exit_on_failure
from corral.cli.options import Flag
from corral.cli.output import show
from corral.config.problems import printable
from corral.engine.views import counted
from corral.kube.client import open_client
from corral.kube.handback import apply, find_rewrites
from corral.service.settings import Settings


def handback(*, kubeconfig: str | None = None, dry_run: Flag = False) -> None:
    """Prepare gangs that have started for YuniKorn. Run it while no scheduler runs.

    YuniKorn would reserve again for all their members. This rewrites the task-groups annotation
    on their pods to declare only the placeholders that are left. It can be run again.

    Parameters
    ----------
    kubeconfig
        A kubeconfig file. Default: $KUBECONFIG, the pod's service account, or ~/.kube/config.
    dry_run
        Only list the gangs.
    """
    try:
        settings = Settings(kubeconfig=kubeconfig)
    except ValueError as error:
        sys.exit(f"error: {error}")

    async def hand_back() -> None:
        async with open_client(settings.kubeconfig) as client:
            rewrites = await find_rewrites(client)
            for each in rewrites:
                if not dry_run:
                    await apply(client, each)
                left = counted(each.placeholders, "placeholder")
                show(f"{each.namespace}/{printable(each.application)}: {left} left")
            show(f"{'Would rewrite' if dry_run else 'Rewrote'} {counted(len(rewrites), 'gang')}.")

    with exit_on_failure("the configuration is not valid"):
        asyncio.run(hand_back())
