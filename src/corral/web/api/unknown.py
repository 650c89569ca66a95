"""A 404 that suggests what was probably meant."""

from difflib import get_close_matches

from corral.config.problems import quote
from corral.engine.views import listing
from corral.web.api.paging import sift
from corral.web.replies import RequestError

MAX_COMPARED = 60
MAX_SUGGESTED = 3
MAX_LENGTH = 253


async def unknown(kind: str, name: str, known: list[str], otherwise: str = "") -> RequestError:
    return not_found(kind, name, await near_matches(name, known), otherwise)


def not_found(kind: str, name: str, near: list[str], otherwise: str = "") -> RequestError:
    """`otherwise` is said if nothing comes close."""
    choices = listing([quote(each) for each in near[:MAX_SUGGESTED]], word="or")
    hint = f"did you mean {choices}?" if near else otherwise
    return RequestError(404, f"there is no {kind} {quote(name)}{'; ' if hint else ''}{hint}")


async def near_matches(name: str, known: list[str]) -> list[str]:
    """Return the names that contain this one, as a Job's pods do, or else those much like it."""
    name = name[:MAX_LENGTH]
    if containing := await sift(known, lambda part: [each for each in part if name in each]):
        return [name] if name in containing else containing[:MAX_SUGGESTED]
    name = name.lower()
    candidates = await _one_slip_away(name, known, 0, len(name)) or known[:MAX_COMPARED]
    # A beginning that all have, such as "root.", does not make two names alike.
    start = max(name.rfind("."), name.rfind("/")) + 1
    by_ending = {
        each.lower().removeprefix(name[:start])[:MAX_LENGTH]: each for each in reversed(candidates)
    }
    return [by_ending[each] for each in get_close_matches(name[start:], by_ending, cutoff=0.65)]


async def _one_slip_away(name: str, known: list[str], low: int, high: int) -> list[str]:
    """Comparing is slow, so narrow first: a slip in one half of a span leaves the other intact."""
    if len(known) <= MAX_COMPARED or high - low < 2:
        return known[:MAX_COMPARED]
    middle = (low + high) // 2
    head, tail = name[:middle], name[middle + 1 :]
    same_head = await sift(known, lambda part: [each for each in part if each.startswith(head)])
    same_tail = await sift(known, lambda part: [each for each in part if each.endswith(tail)])
    return [
        *await _one_slip_away(name, same_head, middle, high),
        *await _one_slip_away(name, same_tail, low, middle),
    ][: 3 * MAX_COMPARED]
