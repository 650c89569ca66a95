"""Repeat FGD's experiment: how much of a cluster's GPU is allocated once demand reaches 130%?

    python -m benchmarks.packing --alibaba FOLDER

The folder holds the two files of Alibaba's 2023 GPU trace. Its 1,213 GPU nodes are offered the
pods in a random order, and then random copies of them. A pod is offered once, and none ends.
Corral's engine sees each pod as it comes, and nothing of those that follow.
"""

import argparse
import csv
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import fmean

from benchmarks.packing_peers import WHOLE, Ask, Room, best_fit, fgd, place
from corral.config.values import Configuration, Options
from corral.engine import events
from corral.engine.engine import Engine
from corral.model import hami
from corral.model.constraints import Constraints
from corral.model.nodes import Node
from corral.model.pods import Pod, Submission
from corral.model.policies import Namespace
from corral.model.values import FrozenMap
from corral.sim import sharing
from corral.sim.cluster import SimulatedCluster
from corral.sim.simulation import Simulation

FIRST_SEED = 42
DEMAND = 1.3
ROOMY = 0.9
"""Until demand reaches this share of the capacity, a pod that is turned away is a clear loss."""

Policy = Callable[[Sequence[Room], Sequence[Ask]], list[bool]]


def read_trace(folder: Path) -> tuple[list[Room], list[Ask]]:
    def rows(name: str, *columns: str) -> list[list[int]]:
        with (folder / name).open(newline="") as file:
            return [[int(row[column]) for column in columns] for row in csv.DictReader(file)]

    nodes = rows("openb_node_list_all_node.csv", "cpu_milli", "memory_mib", "gpu")
    pods = rows("openb_pod_list_default.csv", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
    rooms = [Room(cpu, memory, (WHOLE,) * gpus) for cpu, memory, gpus in nodes if gpus]
    return rooms, [Ask(*pod) for pod in pods]


def serving(trace: Sequence[Ask]) -> list[Ask]:
    """Inference beside training, in sizes that owe nothing to the trace."""
    rng, asks = random.Random(0), []
    sizes = {(1, 100): 6, (1, 250): 14, (1, 400): 12, (1, 500): 12, (1, 700): 10, (1, WHOLE): 26}
    sizes |= {(2, WHOLE): 6, (4, WHOLE): 3, (8, WHOLE): 1, (0, 0): 10}
    for gpus, share in rng.choices(list(sizes), list(sizes.values()), k=len(trace)):
        size = gpus * share or WHOLE
        cpu, memory = rng.choice([(4, 16), (8, 32), (11, 45), (24, 40) if gpus < 2 else (10, 40)])
        asks.append(Ask(cpu * size, memory * size * 1024 // WHOLE, gpus, share))
    return asks


def whole(trace: Sequence[Ask]) -> list[Ask]:
    """The trace with its fractions rounded up, on nodes that share nothing."""
    return [ask._replace(share=WHOLE) if ask.gpus else ask for ask in trace]


MIXES: dict[str, Callable[[Sequence[Ask]], list[Ask]]] = {
    "trace": list,
    "serving": serving,
    "whole": whole,
}


def draw(workload: Sequence[Ask], capacity: int, rng: random.Random) -> list[Ask]:
    left, asks, demand = rng.sample(workload, len(workload)), [], 0
    while True:
        ask = left.pop() if left else rng.choice(workload)
        if (demand := demand + ask.demand) > DEMAND * capacity:
            return asks
        asks.append(ask)


def corral(nodes: Sequence[Room], asks: Sequence[Ask]) -> list[bool]:
    cluster, shares = SimulatedCluster(1_000_000.0), any(ask.share % WHOLE for ask in asks)
    cluster.put(Configuration, events.Configured(Configuration(options=Options(packs_gpus=True))))
    cluster.put(Namespace, events.NamespaceChanged(Namespace(name="default")))
    for number, room in enumerate(nodes):
        amounts = _amounts(room.cpu, room.memory, len(room.gpus), pods=1000)
        node = Node(name=f"node-{number:04}", allocatable=amounts)
        if shares:
            node, cards = sharing.with_cards(node)
            cluster.devices.put(cards)
        cluster.put_node(node)
    simulation = Simulation(cluster, Engine(reports_waits=False))
    models, placed = {ask: _pod(ask) for ask in set(asks)}, []
    for number, ask in enumerate(asks):
        uid = cluster.create(models[ask](name=f"pod-{number}")).uid
        simulation.run(cluster.now)
        placed.append(cluster.pods[uid].node is not None)
        if not placed[-1]:
            cluster.purge(uid)
    if cluster.failures or (shares and not _cards_add_up(cluster, asks, placed)):
        raise SystemExit("Corral overcommitted a node or a GPU")
    return placed


def _amounts(cpu: int, memory: int, gpus: int, *, pods: int) -> FrozenMap[str, int]:
    amounts = {"cpu": cpu, "memory": memory * 2**20, hami.GPU: gpus, "pods": pods}
    return FrozenMap({name: amount for name, amount in amounts.items() if amount})


def _pod(ask: Ask) -> Callable[..., Pod]:
    shares = (sharing.fraction(ask.gpus, ask.share),) if ask.share % WHOLE else ()
    return partial(
        Pod,
        uid="",
        namespace="default",
        request=_amounts(ask.cpu, ask.memory, ask.gpus, pods=1),
        constraints=Constraints(gpu_shares=shares),
        submission=Submission(),
    )


def _cards_add_up(cluster: SimulatedCluster, asks: Sequence[Ask], placed: Sequence[bool]) -> bool:
    """Charge each pod's own demand to the cards that it was bound with."""
    used: dict[object, int] = {}
    running = (ask for ask, is_placed in zip(asks, placed, strict=True) if is_placed)
    for ask, pod in zip(running, cluster.pods.values(), strict=True):
        if len({card.device for card in pod.cards if card.device.pool == pod.node}) != ask.gpus:
            return False
        for card in pod.cards:
            used[card.device] = used.get(card.device, 0) + ask.share
    return max(used.values()) <= WHOLE


def compare(nodes: Sequence[Room], workload: Sequence[Ask], seeds: range) -> None:
    capacity = sum(sum(room.gpus) for room in nodes)
    policies: dict[str, Policy] = {
        "Best fit": partial(place, score=best_fit),
        "FGD": lambda nodes, asks: place(nodes, asks, fgd(workload)),
        "Corral": corral,
    }
    for name, policy in policies.items():
        allocated, seconds, large = [], [], []
        for rng in map(random.Random, seeds):
            asks, start = draw(workload, capacity, rng), time.process_time()
            placed = policy(rng.sample(nodes, len(nodes)), asks)
            seconds.append(time.process_time() - start)
            fates = list(zip(asks, placed, accumulate(ask.demand for ask in asks), strict=True))
            allocated.append(sum(ask.demand for ask, fits, _ in fates if fits) / capacity)
            large += (fits for ask, fits, at in fates if ask.gpus > 1 and at < ROOMY * capacity)
        spread = f"{min(allocated):.2%} to {max(allocated):.2%}"
        figures = f"{fmean(allocated):10.2%}{spread:>20}{fmean(large):18.1%}{max(seconds):13.1f} s"
        print(f"{name:10}{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--alibaba", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--mix", choices=MIXES, action="append", help="default: all")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    try:
        nodes, trace = read_trace(options.alibaba)
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}")
    for mix in options.mix or MIXES:
        print(
            f"\n{mix:10}{'Allocated':>10}{'Range':>20}{'Multi-GPU placed':>18}{'Slowest run':>15}"
        )
        compare(nodes, MIXES[mix](trace), range(FIRST_SEED, FIRST_SEED + options.seeds))


if __name__ == "__main__":
    main()
