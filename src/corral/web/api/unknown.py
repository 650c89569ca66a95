"""A 404 that suggests what was probably meant."""

import difflib
from functools import partial

from corral.config.problems import quote
from corral.engine.explain.wording import listing
from corral.web.api.paging import sift
from corral.web.replies import RequestError

MAX_COMPARED = 150
MAX_SUGGESTED = 3


async def unknown(kind: str, name: str, known: list[str], otherwise: str = "") -> RequestError:
    """`otherwise` is said if nothing comes close."""
    near = [quote(each) for each in await near_matches(name[:300], known)]
    hint = f"did you mean {listing(near, word='or')}?" if near else otherwise
    return RequestError(404, f"there is no {kind} {quote(name)}{'; ' if hint else ''}{hint}")


async def near_matches(name: str, known: list[str]) -> list[str]:
    """Names are paths or NAMESPACE/NAME, so the last part counts by itself too."""
    name = name.lower()
    last = name.rpartition("/")[2]
    containing = await sift(known, lambda part: [each for each in part if last in each])
    if containing and last:
        # The same name elsewhere, or a name that a controller has added a suffix to.
        likely = await sift(containing, lambda part: [n for n in part if n.endswith(last)])
        likely += await sift(containing, lambda part: [n for n in part if n.startswith(name)])
        return list(dict.fromkeys([*likely[:MAX_COMPARED], *containing[:9]]))[:MAX_SUGGESTED]
    # Comparing is slow. One slip leaves the start or the end of a name intact, so narrow by those.
    for spared in (len(name) // 2, len(name) // 4, 2, 1):
        if len(known) > MAX_COMPARED:
            ends = partial(_sharing_an_end, name[: len(name) - spared], name[spared:])
            known = await sift(known, ends) or known[:MAX_COMPARED]
    by_folded = {each.lower()[:300]: each for each in known[:MAX_COMPARED]}
    shared = name.removesuffix(last) or ("root." if name.startswith("root.") else "")
    close = difflib.get_close_matches(name, by_folded, MAX_SUGGESTED, 0.7)
    # A namespace in common does not make two names alike.
    return [
        by_folded[each]
        for each in close
        if difflib.get_close_matches(name.removeprefix(shared), [each.removeprefix(shared)], 1, 0.5)
    ]


def _sharing_an_end(start: str, end: str, names: list[str]) -> list[str]:
    return [each for each in names if each.startswith(start) or each.endswith(end)]
