"""`corral shadow`."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Iterator

from corral.cli.client import Client, ClientError, fail
from corral.cli.options import Flag, rest_address
from corral.cli.output import show, show_json
from corral.config.problems import printable
from corral.engine.views import counted, duration
from corral.shadow.books import Books
from corral.shadow.report import Finding, Group, Report, Verdict, conclude
from corral.shadow.timing import LAG, RACE, REVIEW_EVERY

EXIT_CODES = {Verdict.AGREES: 0, Verdict.DIFFERS: 1, Verdict.UNKNOWN: 2}
EXAMPLES = 5
_LOOK_EVERY = 3.0


def shadow(*, yunikorn: str | None = None, json: Flag = False, client: Client | None = None) -> int:
    """Report a shadow's verdict. Exits 1 at a difference, and 2 if it cannot tell.

    Parameters
    ----------
    yunikorn
        The URL of YuniKorn's REST API, to compare queues, usage and applications.
    json
        Print JSON, with each pod that differs.
    """
    client = client or Client()
    try:
        address = rest_address(yunikorn)
        report = _settled_report(client, limit=None if json else EXAMPLES)
        if address and report.is_ready:
            asyncio.run(_compare(client, address, report))
    except (ClientError, ValueError) as error:
        fail(ClientError(error))
        return EXIT_CODES[Verdict.UNKNOWN]
    if json:
        show_json(report)
    else:
        show("\n".join(map(printable, _lines(report))))
    return EXIT_CODES[report.verdict]


def _settled_report(client: Client, limit: int | None) -> Report:
    """Wait for the judgement of what has only just happened, so as not to count it as agreed."""
    report = client.get(Report, "shadow", limit=limit)
    if not report.suspects:
        return report
    time.sleep(RACE + REVIEW_EVERY)
    return client.get(Report, "shadow", limit=limit)


async def _compare(client: Client, address: str, report: Report) -> None:
    """Look again until whatever differed at first has either changed or lasted."""
    from corral.kube.network import open_session  # Slow to import.
    from corral.shadow.comparison import Comparison

    comparison, began = Comparison(address), None
    async with open_session() as session:
        while theirs := await comparison.fetch(session):
            ours, now = client.get(Books, "shadow", "books"), time.time()
            comparison.update(ours, theirs, now)
            if not any(since == (began or now) for since in comparison.unconfirmed.values()):
                break
            if began is None:
                began, most = now, duration(LAG)
                print(f"Some figures differ. Waiting up to {most} for them...", file=sys.stderr)
            await asyncio.sleep(_LOOK_EVERY)
    comparison.add_to(report)
    conclude(report, +Counter({each.cause: each.pods for each in report.causes}))


def _lines(report: Report) -> Iterator[str]:
    judged, watched = report.judged, duration(report.time - report.since)
    until = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(report.time))
    yield f"Corral {report.version} watched {report.cluster_id} for {watched}, until {until}."
    if report.checksum:
        yield f"Queues:    checksum {report.checksum[:16]}"
    yield (
        f"Judged:    {counted(judged.bindings, 'binding')}, "
        f"{counted(judged.preemptions, 'preemption')}, {counted(judged.rejections, 'rejection')} "
        f"and {counted(judged.waits, 'overdue pod')}"
    )
    if judged.skipped:
        yield f"Skipped:   {counted(judged.skipped, 'binding')}, not seen or crossed by a change"
    if (seen := report.compared) is not None:
        both = f"{counted(seen.queues, 'queue')} and {counted(seen.applications, 'application')}"
        yield f"Compared:  {both}, with {seen.address}"
    if report.agreement is not None:
        yield f"Agreement: {int(report.agreement * 10_000 + 1e-6) / 100:g}%"  # Never rounded up.
    for group in report.causes:
        yield from ("", *_group(report, group))
    if report.findings:
        yield from ("", "Findings")
    for finding in report.findings:
        yield f"  {finding.text}"
        yield from (f"  {line}" for line in _pointers(finding))
    yield from ("", f"Verdict: {report.summary}")


def _group(report: Report, group: Group) -> Iterator[str]:
    sizes = [
        counted(n, noun) for n, noun in ((group.pods, "pod"), (group.mismatches, "figure")) if n
    ]
    yield f"{group.title if group.link else 'Unexplained'}: {' and '.join(sizes)}"
    yield from _pointers(group)
    pods = [each for each in report.differences if each.cause is group.cause]
    figures = [each for each in report.mismatches if each.cause is group.cause][:EXAMPLES]
    yield from (f"  pod {each.namespace}/{each.name}: {each.detail}" for each in pods)
    yield from (f"  {each.subject}: {each.detail}" for each in figures)
    if more := group.pods + group.mismatches - len(pods) - len(figures):
        yield f"  and {more:,} more; see --json"


def _pointers(entry: Group | Finding) -> Iterator[str]:
    if entry.link:
        yield f"  See {entry.link}"
    if entry.setting:
        yield f"  For YuniKorn's way: {entry.setting}"
