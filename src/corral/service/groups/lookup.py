"""The child process that looks groups up: one line of JSON in, one line out.

It runs as a script and imports nothing from Corral, so that it starts quickly.
"""

import grp
import json
import os
import pwd
import re
import signal
import sys
from typing import Any

_LEADING_CN = re.compile(r"\s*cn\s*=\s*((?:\\.|[^,+\\])+)", re.IGNORECASE)


class GroupLookupError(Exception):
    pass


def os_groups(user: str) -> list[str]:
    try:
        primary = pwd.getpwnam(user).pw_gid
    except (KeyError, ValueError):
        raise GroupLookupError("no such user") from None
    return [_group_name(gid) for gid in (primary, *os.getgrouplist(user, primary))]


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def ldap_groups(user: str, settings: dict[str, Any]) -> list[str]:
    from ldap3.core.exceptions import LDAPException

    try:
        entries = _search(user, settings)
    except (LDAPException, OSError) as error:
        raise GroupLookupError(f"{settings['Host']}:{settings['Port']}: {error}") from None
    groups = [user]
    for attributes in entries:
        # YuniKorn reads memberOf whatever GroupAttr says, so that comes first.
        values = attributes.get("memberOf") or attributes.get(settings["GroupAttr"]) or ()
        groups += filter(None, (common_name(value.decode(errors="replace")) for value in values))
    return groups


def _search(user: str, settings: dict[str, Any]) -> list[Any]:
    import ssl

    import ldap3
    from ldap3.utils.conv import escape_filter_chars

    class Tls(ldap3.Tls):
        # ldap3's own check of the host name varies with Python's version, and it sends no SNI.
        def wrap_socket(self, connection: Any, do_handshake: bool = False) -> None:
            context = ssl.create_default_context()
            if settings["Insecure"]:
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            connection.socket = context.wrap_socket(
                connection.socket, server_hostname=settings["Host"]
            )

    server = ldap3.Server(
        settings["Host"], settings["Port"], settings["SSL"], tls=Tls(), get_info="NO_INFO"
    )
    # Following a referral would send the password to whichever server it names.
    connection = ldap3.Connection(
        server, settings["BindUser"], settings["BindPassword"], auto_referrals=False
    )
    if not connection.bind():
        raise GroupLookupError(f"the server refused the bind: {connection.result['description']}")
    try:
        connection.search(
            settings["BaseDN"],
            settings["Filter"].replace("%s", escape_filter_chars(user)),
            attributes=[*settings["ReturnAttr"], settings["GroupAttr"]],
        )
        if connection.result["result"] != 0:
            raise GroupLookupError(f"the search failed: {connection.result['description']}")
        replies = connection.response or ()
        return [reply["raw_attributes"] for reply in replies if reply["type"] == "searchResEntry"]
    finally:
        connection.unbind()


def common_name(distinguished_name: str) -> str:
    """Return the leading CN with its escapes undone, or nothing if something else leads."""
    if not (match := _LEADING_CN.match(distinguished_name)):
        return ""
    return re.sub(
        rb"\\(?:([0-9A-Fa-f]{2})|(.))",
        lambda escape: bytes([int(escape[1], 16)]) if escape[1] else escape[2],
        match[1].encode(),
    ).decode(errors="replace")


def main() -> None:
    for line in sys.stdin.buffer:
        request = json.loads(line)
        user, settings = request["user"], request["ldap"]
        signal.alarm(request["seconds"])  # Ends a hung lookup even if the parent was killed.
        answer: dict[str, object]
        try:
            groups = ldap_groups(user, settings) if settings else os_groups(user)
            answer = {"groups": list(dict.fromkeys(groups))}
        except GroupLookupError as error:
            answer = {"error": str(error)}
        signal.alarm(0)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
