"""GPUs of every kind, whether nodes count them or list them as devices."""

from collections.abc import Sequence

import numpy as np

from corral.engine.views import Host
from corral.model.quantity import WHOLE_DEVICE
from corral.web.api.replies.nodes import GpuColumns, Gpus
from corral.web.context import Context


def gpu_columns(context: Context, hosts: Sequence[Host]) -> GpuColumns | None:
    """Return None if the cluster has no GPU."""
    figures, closed = context.view.gpus(), context.recorder.out_of_service
    if not figures.capacity.any():
        return None
    rows, serves = [host.row for host in hosts], [host.name not in closed for host in hosts]
    capacity, free, stranded = (np.rint(WHOLE_DEVICE * it[rows]).astype(int) for it in figures)
    taken = capacity - free
    return GpuColumns(*(it.tolist() for it in (capacity, taken, free * serves, stranded * serves)))


def gpu_totals(context: Context, hosts: Sequence[Host]) -> Gpus | None:
    it = gpu_columns(context, hosts)
    if it is None or not any(it.capacity):
        return None
    return Gpus(*map(sum, (it.capacity, it.taken, it.free, it.stranded)))
