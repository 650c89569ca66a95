"""What whoever reads any figure should know first. Every page and every command shows these."""

from corral.engine.views import control_state, counted, sentence
from corral.web.api.parameters import Nothing
from corral.web.api.replies.common import Notice, Status
from corral.web.context import Context

MAX_DETAILS = 5
_SHADOW = Notice(
    "shadow", "info", "This is a shadow.", "It watches another scheduler, and writes nothing."
)


async def status(context: Context, _: Nothing) -> Status:
    """Whether the figures are complete and current, and the configuration accepted."""
    now = context.clock()
    roles = [_SHADOW] if context.shadow else []
    if not context.engine.ready:
        text = sentence(stage(context))
        return Status(now, None, [Notice("starting", "warning", "Starting.", text), *roles])
    found = Status(now, now, roles)
    if outage := await context.outage():
        found.as_of = min(outage.since, now)
        title = "Corral is cut off from the API server."
        found.notices.append(Notice("stale", "error", title, sentence(outage.cause)))
    if (written := context.written()) and (errors := written.errors):
        title = f"The configuration was refused, with {counted(len(errors), 'error')}."
        text = "The previous one stays in force, and the next restart will fail."
        details = [str(each) for each in errors[:MAX_DETAILS]]
        found.notices.append(Notice("refused", "error", title, text, details))
    if trouble := context.archive.trouble:
        waiting, dropped = context.archive.backlog, context.recorder.journal.dropped
        text = f"{sentence(trouble)} Scheduling goes on. Records waiting: {waiting:,}"
        text += f"; lost: {dropped:,}." if dropped else "."
        found.notices.append(
            Notice("history", "warning", "The history is not being written.", text)
        )
    if flaw := context.unread_controls():
        title = "The operators' orders cannot be read."
        text = f"{sentence(flaw)} Those that were read before stay in force until a restart."
        found.notices.append(Notice("controls", "error", title, text))
    if paused := [each for each in context.view.controls if each.is_about_queue]:
        title = f"{counted(len(paused), 'queue')} {'are' if paused[1:] else 'is'} paused."
        details = [sentence(control_state(each)) for each in paused[:MAX_DETAILS]]
        found.notices.append(Notice("paused", "info", title, "No pods start there.", details))
    return found


def stage(context: Context) -> str:
    return "; ".join(context.obstacles()) or "reading the cluster"
