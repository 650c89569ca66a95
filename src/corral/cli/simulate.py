"""`corral simulate`."""

import gc
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from corral.cli.options import Flag, Repeated
from corral.cli.output import tolerate_closed_pipe
from corral.service.settings import DEFAULT_SCHEDULER_NAMES, Settings

if TYPE_CHECKING:
    from corral.sim.scenario import Scenario
    from corral.sim.summary import Summary

File = Annotated[str | None, Parameter(allow_leading_hyphen=True)]

_YOUNG_OBJECTS = 100_000  # By default, collections would take a tenth of a long run.


def simulate(
    *files: Annotated[str, Parameter(allow_leading_hyphen=True)],
    queues: File = None,
    kubeconfig: str | None = None,
    history: str | None = None,
    since: str | None = None,
    before: str | None = None,
    namespace: str | None = None,
    scheduler_name: Repeated = DEFAULT_SCHEDULER_NAMES,
    adopt: Flag = False,
    at_once: Flag = False,
    share_gpus: Flag = False,
    until: str | None = None,
    compare: File = None,
    add_nodes: Repeated = (),
    remove_nodes: Repeated = (),
    json: Flag = False,
    report: Path | None = None,
) -> None:
    """Run the scheduler on a virtual clock, and show what would happen.

    Parameters
    ----------
    files
        Kubernetes YAML or JSON, CSV tables of jobs and node pools, or logs of jobs in the Standard
        Workload Format or from sacct --parsable2. - is standard input.
    queues
        A queues.yaml, ConfigMaps or Helm values, in place of the configuration in the input.
    kubeconfig
        Start from this live cluster. Nothing is written to it.
    history
        Replay the past from this database, as given to corral run. Nothing is written to it.
        Give a password in $PGPASSWORD.
    since
        Where that past begins: a time ago such as 7d, or a date in UTC. Default: 30d.
    before
        Leave out the pods that were created after this, which has the same forms. Default: now.
    namespace
        The namespace of the scheduler's ConfigMaps. Default: wherever they are.
    scheduler_name
        A spec.schedulerName to answer to. Repeat it for several. Default: yunikorn and corral.
    adopt
        Schedule other schedulers' pods too, outside kube-system.
    at_once
        Submit every pod at time zero, to see what happens next on a snapshot.
    share_gpus
        Let pods share GPUs where a table says 0.5 or gives gpu_milli. Default: round those up.
    until
        Stop after this much simulated time, such as 0, 90m or 7d.
    compare
        What if the configuration were this file, or had a setting such as corral.backfill=off?
    add_nodes
        What if the nodes in this file were added? Can be repeated.
    remove_nodes
        What if these nodes were removed? A name, a glob or LABEL=VALUE. Can be repeated.
    json
        Print the results as JSON.
    report
        Also write an HTML page with plots to this file.
    """
    for file in files:
        if file.startswith("-") and file != "-":
            sys.exit(f"error: unknown option {file!r}; see corral simulate --help")
    if history is None and (since or before):
        sys.exit("error: --since and --before need --history")
    if history is not None and (files or kubeconfig or at_once or adopt):
        sys.exit("error: --history goes with no files, --kubeconfig, --at-once or --adopt")
    if not files and kubeconfig is None and history is None:
        sys.exit("error: give files to simulate, or --kubeconfig, or --history")
    try:
        Settings(namespace=namespace or "default", scheduler_names=scheduler_name)
    except ValueError as error:
        sys.exit(f"error: {error}")

    gc.disable()  # Until the input is read: that makes many objects, and no cycles.
    import msgspec

    from corral.service import logs
    from corral.sim import what_if
    from corral.sim.inputs import configuration, load
    from corral.sim.inputs.files import display_name
    from corral.sim.inputs.pods import Ownership
    from corral.sim.inputs.problems import InputError, Notes
    from corral.sim.output import text

    logs.configure("console")
    named = [*files, *filter(None, (queues, compare)), *add_nodes]
    varied = None
    try:
        limit = math.inf if until is None else _read_limit(until)
        if report is not None:
            _check_report(report, [*named, kubeconfig or "", (history or "").partition(":///")[2]])
        live = []
        if kubeconfig is not None:
            from corral.cli.live_cluster import read_cluster  # Files alone need no HTTP client.

            live = read_cluster(kubeconfig, namespace)
        scenario = (
            _load_past(history, since, before, queues)
            if history is not None
            else load.load(
                files,
                live=live,
                queues=queues,
                namespace=namespace,
                ownership=Ownership(scheduler_names=scheduler_name, adopt=adopt),
                at_once=at_once,
                share_gpus=share_gpus,
            )
        )
        live.clear()  # The raw objects are large, and the run is long.
        if compare is not None or add_nodes or remove_nodes:
            notes, base = Notes(), scenario.configuration
            if compare is not None and _is_setting(compare):
                base = configuration.with_setting(base, compare)
            elif compare is not None:
                base = configuration.override(base, compare, notes)
            added = load.load_hardware(add_nodes, notes)
            varied = what_if.vary(
                scenario,
                configuration=base,
                add=added.nodes.values(),
                add_devices=added.devices,
                remove=remove_nodes,
                notes=notes.texts(),
            )
            if compare is not None:
                varied.reloads = [
                    (when, configuration.with_setting(each, compare))
                    for when, each in (scenario.reloads if _is_setting(compare) else ())
                ]
    except InputError as error:
        sys.exit(f"error: {error}")
    finally:
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)
        gc.enable()

    first = _run(scenario, limit, "Before" if varied else "Simulating")
    document: dict[str, Any] = msgspec.structs.asdict(first.result)
    lines, second = text.describe(first.result), None
    if varied:
        after = _run(varied, limit, "After")
        changes = what_if.compare(first.result, after.result)
        document |= {"what_if": after.result, "changes": changes}
        lines = text.describe_changes(first.result, after.result, changes)
        second = (after, changes, _question(compare, add_nodes, remove_nodes))
    failure = None
    if report is not None:
        from corral.sim.output.report import render

        inputs = ["a live cluster"] if kubeconfig is not None else []
        inputs += ["the history"] if history is not None else []
        inputs += map(display_name, filter(None, (*files, queues)))
        try:
            page = render(inputs, first, second)
            report.write_text(page, encoding="utf-8")
        except OSError as error:
            failure = InputError(str(report), f"cannot write the report: {error.strerror}")
    _emit(msgspec.json.format(msgspec.json.encode(document)) if json else _encoded(lines))
    gc.freeze()  # Spares the interpreter a last full collection.
    if failure:
        sys.exit(f"error: {failure}")


def _load_past(url: str, since: str | None, before: str | None, queues: str | None) -> "Scenario":
    from corral.sim.inputs import history  # Files alone need no database library.

    return history.load(url, since or "30d", before or "now", queues)


def _is_setting(compare: str) -> bool:
    return "=" in compare and "/" not in compare.partition("=")[0] and not os.path.exists(compare)  # noqa: PTH110


def _read_limit(until: str) -> float:
    from corral.sim.inputs.numbers import CellError, Numerals
    from corral.sim.inputs.problems import InputError
    from corral.sim.inputs.units import read_seconds

    try:
        return read_seconds(until, "", Numerals((), ","))
    except CellError as error:
        raise InputError("--until", str(error)) from None


def _check_report(report: Path, inputs: Iterable[str]) -> None:
    """Fail before a long run, and not after it."""
    from corral.sim.inputs.problems import InputError

    if report.is_dir() or not report.parent.is_dir():
        cause = "it is a directory" if report.is_dir() else "its directory does not exist"
        raise InputError(str(report), f"cannot write the report: {cause}")
    if report.resolve() in (Path(name).resolve() for name in inputs):
        raise InputError(str(report), "the report would overwrite this input")


def _question(compare: str | None, added: Iterable[str], removed: Iterable[str]) -> str:
    parts = []
    if compare:
        parts.append(compare if _is_setting(compare) else f"the queues in {Path(compare).name}")
    parts += (f"with the nodes in {Path(file).name}" for file in added)
    parts += (f"without {pattern}" for pattern in removed)
    return ", ".join(parts)


def _run(scenario: "Scenario", limit: float, label: str) -> "Summary":
    from corral.sim.replay import replay
    from corral.sim.summary import summarise

    with _progress_bar(label) as show:
        return summarise(replay(scenario, until=limit, on_progress=show))


@contextmanager
def _progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    if not sys.stderr.isatty():
        yield lambda fraction: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=5) as bar:
        task = bar.add_task(label, total=1.0)
        yield lambda fraction: bar.update(task, completed=fraction)


def _encoded(lines: Iterable[str]) -> bytes:
    return "\n".join(lines).encode(sys.stdout.encoding or "ascii", "backslashreplace")


def _emit(output: bytes) -> None:
    with tolerate_closed_pipe():
        sys.stdout.buffer.write(output + b"\n")
        sys.stdout.buffer.flush()
