import asyncio
import grp
import os
import pwd
import socket
import sys
from contextlib import asynccontextmanager

import psutil
import pytest

from corral.config.problems import ConfigError
from corral.config.values import Resolver
from corral.engine.events import GroupsResolved
from corral.service.groups import open_group_resolver
from corral.service.groups.lookup import common_name
from tests.support.slapd import PASSWORD, READER, SUFFIX, run_slapd
from tests.support.waiting import eventually

LDAP = Resolver.LDAP
PEOPLE = f"""\
dn: {SUFFIX}
objectClass: dcObject
objectClass: organization
dc: example
o: Example

dn: cn=mira,{SUFFIX}
objectClass: person
cn: mira
sn: Example
memberOf: cn=physics,ou=groups,{SUFFIX}
memberOf: cn=Labs\\, North,ou=groups,{SUFFIX}
memberOf: ou=not-a-group,{SUFFIX}

dn: cn=tomas (ext),{SUFFIX}
objectClass: person
cn: tomas (ext)
sn: Example
seeAlso: cn=biology,ou=groups,{SUFFIX}
"""
MIRA = GroupsResolved("mira", ("mira", "physics", "Labs, North"))


@pytest.fixture(scope="module")
def slapd(tmp_path_factory):
    with run_slapd(tmp_path_factory.mktemp("slapd"), PEOPLE) as server:
        yield server


@pytest.fixture
def secrets(tmp_path, monkeypatch):
    """Writes LDAP settings over ones that are complete but for the port."""

    def write(**settings):
        for name, value in settings.items():
            (tmp_path / name).write_text(f"{value}\n")

    monkeypatch.setenv("CORRAL_LDAP_SECRETS", str(tmp_path))
    write(Host="127.0.0.1", BaseDN=SUFFIX, Filter="(&(objectClass=person)(cn=%s))")
    write(GroupAttr="memberOf", ReturnAttr="cn, memberOf", BindUser=READER, BindPassword=PASSWORD)
    return write


@asynccontextmanager
async def silent_server(secrets):
    """Accepts connections, which it yields, and never answers."""
    writers = []
    server = await asyncio.start_server(lambda _, writer: writers.append(writer), "127.0.0.1", 0)
    secrets(Port=server.sockets[0].getsockname()[1])
    try:
        yield writers
    finally:
        for writer in writers:
            writer.transport.abort()
        server.close()
        await server.wait_closed()


def children():
    return {child.pid for child in psutil.Process().children()}


async def test_without_a_resolver_the_group_is_the_user():
    async with open_group_resolver() as groups:
        assert await groups.resolve(Resolver.USER_NAME, "ines") == GroupsResolved("ines", ("ines",))


async def test_the_operating_system_gives_the_primary_group_first():
    me = pwd.getpwuid(os.getuid())
    names = {grp.getgrgid(gid).gr_name for gid in os.getgrouplist(me.pw_name, me.pw_gid)}
    async with open_group_resolver() as groups:
        answer = await groups.resolve(Resolver.OS, me.pw_name)
    assert answer.groups[0] == grp.getgrgid(me.pw_gid).gr_name
    assert sorted(answer.groups) == sorted(names)


@pytest.mark.parametrize("user", ["no-such-user", "a\0b", "two\nlines"])
async def test_a_user_unknown_to_the_operating_system(user):
    async with open_group_resolver() as groups:
        answer = await groups.resolve(Resolver.OS, user)
    assert (answer.user, answer.groups) == (user, ())
    assert answer.error.endswith("from the operating system: no such user")
    assert answer.error.isprintable()


async def test_ldap_names_are_text_not_filters(slapd, secrets):
    secrets(Port=slapd.port, GroupAttr="seeAlso")
    strangers = ["nobody", "*", "m*", "mira)(sn=*", "\\6dira", "zoë"]
    async with open_group_resolver(concurrency=1) as groups:
        groups.check(LDAP)
        users = ["mira", "tomas (ext)", *strangers]
        mira, tomas, *others = await asyncio.gather(*(groups.resolve(LDAP, u) for u in users))
    assert mira == MIRA
    assert tomas.groups == ("tomas (ext)", "biology")
    assert others == [GroupsResolved(user, (user,)) for user in strangers]


@pytest.mark.parametrize(
    ("host", "trusted", "insecure", "error"),
    [
        ("localhost", True, False, ""),
        ("localhost", False, False, "certificate verify failed"),
        ("127.0.0.1", True, False, "mismatch"),
        ("127.0.0.1", False, True, ""),
    ],
)
async def test_tls(slapd, secrets, monkeypatch, host, trusted, insecure, error):
    secrets(Host=host, Port=slapd.tls_port, SSL=True, Insecure=insecure)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(slapd.certificate))
    async with open_group_resolver() as groups:
        answer = await groups.resolve(LDAP, "mira")
    assert error in answer.error
    assert answer.groups == (() if error else MIRA.groups)


async def test_failures_are_kept_for_30_seconds_and_groups_for_300(slapd, secrets):
    now = 0
    secrets(Port=slapd.port, BindPassword="out of date")
    async with open_group_resolver(clock=lambda: now) as groups:
        refused = await groups.resolve(LDAP, "mira")
        assert refused.error.endswith("the server refused the bind: invalidCredentials")
        secrets(BindPassword=PASSWORD)
        now = 29
        assert await groups.resolve(LDAP, "mira") == refused
        now = 30
        assert await groups.resolve(LDAP, "mira") == MIRA
        secrets(BaseDN=f"ou=gone,{SUFFIX}")
        now = 329
        assert await groups.resolve(LDAP, "mira") == MIRA
        now = 330
        assert (await groups.resolve(LDAP, "mira")).error.endswith("failed: noSuchObject")


async def test_the_cache_is_bounded_and_no_child_idles():
    before = children()
    async with open_group_resolver(cache_size=2) as groups:
        answers = {user: await groups.resolve(Resolver.OS, user) for user in "abc"}
        assert children() == before
        assert await groups.resolve(Resolver.OS, "b") is answers["b"]
        assert await groups.resolve(Resolver.OS, "a") is not answers["a"]


async def test_a_server_that_is_down(secrets):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        secrets(Port=closed_port.getsockname()[1])
        async with open_group_resolver() as groups:
            assert "refused" in (await groups.resolve(LDAP, "mira")).error


async def test_a_hung_lookup_meets_its_deadline(secrets):
    async with silent_server(secrets), open_group_resolver(timeout=0.3) as groups:
        first, second = await asyncio.gather(*(groups.resolve(LDAP, "mira") for _ in range(2)))
    assert first.error.endswith("no answer within 0.3s")
    assert second is first


async def test_leaving_the_block_ends_lookups_that_hang_or_wait(secrets):
    before = children()
    async with silent_server(secrets) as connections, asyncio.TaskGroup() as tasks:
        async with open_group_resolver(timeout=600, concurrency=2) as groups:
            lookups = [tasks.create_task(groups.resolve(LDAP, user)) for user in "aabcd"]
            await eventually(lambda: len(connections) == 2)
            assert len(children() - before) == 2
        assert children() == before
    assert {lookup.result().error.rpartition(": ")[2] for lookup in lookups} == {
        "the scheduler is stopping"
    }


@pytest.mark.parametrize("turns", range(1, 6))
async def test_a_cancelled_lookup_frees_its_child_and_its_turn(turns):
    async with open_group_resolver(concurrency=1) as groups, asyncio.TaskGroup() as tasks:
        first, second = (tasks.create_task(groups.resolve(Resolver.OS, "x")) for _ in range(2))
        for _ in range(turns):
            await asyncio.sleep(0)
        first.cancel()
    assert second.result().error.endswith("no such user")


async def test_every_bad_setting_is_named(secrets, tmp_path):
    secrets(
        Host="ldaps://127.0.0.1", BaseDN="example", Filter="uid=%s", SSL="yes", ReturnAttr="a b"
    )
    async with open_group_resolver() as groups:
        groups.check(Resolver.OS)
        with pytest.raises(ConfigError) as refused:
            groups.check(LDAP)
        assert "Port: the file is missing or empty" in (await groups.resolve(LDAP, "mira")).error
    assert [problem.message.partition(": ")[0] for problem in refused.value.problems] == [
        f"LDAP setting {tmp_path / name}"
        for name in ("Host", "Port", "BaseDN", "Filter", "ReturnAttr", "SSL")
    ]


async def test_a_missing_directory_or_extra(monkeypatch, tmp_path):
    monkeypatch.setenv("CORRAL_LDAP_SECRETS", str(tmp_path / "absent"))
    async with open_group_resolver() as groups:
        with pytest.raises(ConfigError, match="absent, which is not a directory"):
            groups.check(LDAP)
        monkeypatch.setitem(sys.modules, "ldap3", None)
        with pytest.raises(ConfigError, match="needs the ldap extra"):
            groups.check(LDAP)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("CN=Data Team,OU=Groups,DC=corp", "Data Team"),
        (r"cn=a\,b\2Cc,dc=corp", "a,b,c"),
        (r"cn=\C3\A9quipe+ou=x,dc=corp", "équipe"),
        ("ou=x,cn=admins,dc=corp", ""),
    ],
)
def test_common_name(name, expected):
    assert common_name(name) == expected
