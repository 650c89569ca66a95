"""ACLs: users separated by commas, then one space and groups separated by commas."""

from collections.abc import Callable

from corral.config.names import is_group_name, is_user_name
from corral.config.problems import Report, quote
from corral.config.values import WILDCARD, Acl

_NOBODY = Acl()


def read_acl(key: str, text: str, line: int, report: Report) -> Acl:
    if not text:
        return _NOBODY
    if text.count(" ") > 1 or len(text.split()) > 2:
        tidy = " ".join(",".join(part.strip() for part in text.split(",")).split())
        tidy = " " + tidy if text.startswith(" ") and " " not in tidy else tidy
        message = f"{key} {quote(text)} may have only one space, between the users and the groups"
        report.error(line, message, tidy if tidy.count(" ") <= 1 else "")
        return _NOBODY
    users, _, groups = text.partition(" ")
    if WILDCARD in (text.strip(), users, groups):
        return Acl(everybody=True)
    if users.endswith(",") and groups:
        message = f"{key}: {quote(groups)} follows the space, so it names groups, not users"
        report.warn(line, message, users + groups)

    def names(kind: str, listed: str, is_name: Callable[[str], bool], new: str) -> frozenset[str]:
        for name in filter(None, listed.split(",")):
            if name == WILDCARD:
                report.warn(line, f"{key}: a star within a list admits nobody")
            elif not is_name(name):
                report.warn(line, f"{key}: {quote(name)} is not a {kind} name, and admits nobody")
            elif any(character in name for character in new):
                report.warn(line, f"{key} admits {kind} {quote(name)}, which YuniKorn drops")
        return frozenset(filter(is_name, listed.split(",")))

    return Acl(
        users=names("user", users, is_user_name, ":#/"),
        groups=names("group", groups, is_group_name, ":."),
    )
