"""What a valid `queues.yaml` turns into, and what is said about a faulty one."""

import hashlib
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corral.config.problems import ConfigError
from corral.config.queues import DEFAULT_QUEUES, parse_queues
from corral.config.values import (
    DEFAULT_PARTITION,
    Acl,
    Limit,
    Partition,
    QueueConfig,
    Resolver,
    Rule,
    RuleKind,
    Template,
)
from corral.model.pods import Identity
from tests.support.memory import memory_capped

FULL = """\
partitions:
  - name: Default
    nodesortpolicy: {type: binpacking, resourceweights: {vcore: 3, memory: 0.5}}
    preemption: {enabled: false, quotapreemptionenabled: true}
    usergroupresolver: {type: os}
    limits: [{users: [mira], maxapplications: 9}]
    placementrules:
      - {name: Tag, value: Namespace, create: true, parent: {name: fixed, value: root.Labs}}
    queues:
      - name: Labs  # équipe
        parent: true
        submitacl: "mira,tomas ops"
        adminacl: " *"
        maxapplications: 40
        properties: {priority.offset: 5}
        resources:
          guaranteed: {vcore: 2500m}
          max: {vcore: 64, memory: 256Gi, nvidia.com/gpu: 0}
        childtemplate:
          maxapplications: 4
          properties: {application.sort.policy: fair, dropped: ""}
          resources: {max: {vcore: 8}}
"""


def file(queues="{name: etl}", partition=""):
    """A file whose line 2 is `partition` and whose line 3 holds root's children."""
    partition += "," if partition else ""
    return f"partitions:\n- {{{partition}\n  queues: [{{name: root, queues: [{queues}]}}]}}"


def first_queue(queue):
    return parse_queues(file(queue)).partition.root.children[0]


def errors(text):
    with pytest.raises(ConfigError) as refused:
        parse_queues(text)
    return refused.value.problems


def test_every_key_reaches_its_value():
    labs = QueueConfig(
        name="labs",
        is_parent=True,
        submit_acl=Acl(users=frozenset({"mira", "tomas"}), groups=frozenset({"ops"})),
        admin_acl=Acl(everybody=True),
        max_applications=40,
        properties={"priority.offset": "5"},
        guaranteed={"cpu": 2500},
        max_resources={"cpu": 64_000, "memory": 256 * 2**30, "nvidia.com/gpu": 0},
        template=Template(
            max_applications=4,
            properties={"application.sort.policy": "fair"},
            max_resources={"cpu": 8000},
        ),
    )
    limit = Limit(users=("mira",), max_applications=9)
    fixed = Rule(kind=RuleKind.FIXED, value="root.labs")
    assert parse_queues(FULL).partition == Partition(
        root=QueueConfig(name="root", is_parent=True, children=(labs,), limits=(limit,)),
        rules=(Rule(kind=RuleKind.TAG, value="namespace", create=True, parent=fixed),),
        binpacking=True,
        weights={"cpu": 3, "memory": 0.5},
        preemption=False,
        quota_preemption=True,
        resolver=Resolver.OS,
    )


def test_the_document_keeps_what_was_written_under_one_root():
    [partition] = parse_queues(FULL).document.partitions
    [root] = partition.queues
    assert (partition.name, root.name, root.parent) == ("default", "root", True)
    assert root.limits == partition.limits
    assert root.queues[0].name == "Labs"
    assert root.queues[0].resources.max == {"vcore": "64", "memory": "256Gi", "nvidia.com/gpu": "0"}


@pytest.mark.parametrize("text", ["", b"", "\ufeff", DEFAULT_QUEUES])
def test_an_empty_file_gives_the_default_queues(text):
    queues = parse_queues(text)
    assert (queues.partition, queues.warnings) == (DEFAULT_PARTITION, ())


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
)
def test_files_as_people_save_them(encoding, newline):
    assert (
        parse_queues(FULL.replace("\n", newline).encode(encoding)).partition
        == parse_queues(FULL).partition
    )
    [problem] = errors(FULL.replace("40", "many").replace("\n", newline).encode(encoding))
    assert problem.line == 14


def test_the_checksum_leaves_itself_out():
    expected = hashlib.sha256(FULL.encode()).hexdigest().upper()
    assert parse_queues(FULL).checksum == expected
    assert parse_queues(f"{FULL}checksum: {'0' * 64}").checksum == expected


@pytest.mark.parametrize(
    ("written", "amounts"),
    [
        ("vcore: 2k", {"cpu": 2_000_000}),
        ("vcore: 0.5", {"cpu": 500}),
        ("cpu: 500m", {"cpu": 500}),
        ("vcore: 1, cpu: 9", {"cpu": 1000}),
        ("memory: ' 8 Gi '", {"memory": 8 * 2**30}),
        ("memory: 1.5Gi", {"memory": 3 * 2**29}),
        ("memory: 2e9", {"memory": 2 * 10**9}),
        ("pods: 010", {"pods": 10}),
        ("memory: 9223372036854775807", {"memory": 2**63 - 1}),
        ("nvidia.com/gpu: 0", {"nvidia.com/gpu": 0}),
        ("<<: [{pods: 1, vcore: 1}, {pods: 2}], vcore: 3", {"pods": 1, "cpu": 3000}),
    ],
)
def test_quantities(written, amounts):
    assert first_queue(f"{{name: a, resources: {{max: {{{written}}}}}}}").max_resources == amounts


@pytest.mark.parametrize(
    ("written", "suggestion"),
    [
        ("memory: 8gi", "8Gi"),
        ("memory: 8 GiB", "8Gi"),
        ("memory: 8GB", "8G"),
        ("memory: 8K", "8k"),
        ("memory: 512mb", "512M"),
        ("memory: '1,5Gi'", "1.5Gi"),
        ("vcore: 2_000", "2000"),
        ("vcore: '2,000m'", "2000m"),
        ("vcore: 4 cores", "4"),
        ("vcore: lots", ""),
        ("memory: 8Ei", ""),
        ("memory: 1e999999", ""),
    ],
)
@memory_capped
def test_near_misses(written, suggestion):
    [problem] = errors(file(f"{{name: a, resources: {{max: {{{written}}}}}}}"))
    assert (problem.line, problem.queue, problem.suggestion) == (3, "root.a", suggestion)


@pytest.mark.parametrize(
    ("written", "count"),
    [("0x1F", 31), ("017", 15), ("08", 8), ("1_200", 1200), ("7.0", 7), ("1e2", 100), ("'12'", 12)],
)
def test_counts(written, count):
    assert first_queue(f"{{name: a, maxapplications: {written}}}").max_applications == count


def test_a_guarantee_of_only_zeros_is_none():
    assert first_queue("{name: a, resources: {guaranteed: {vcore: 0}}}").guaranteed == {}


def test_a_redefined_anchor_means_its_latest_value():
    text = file("{name: &n a}, {name: &n b}, {name: c, properties: {twin: *n}}")
    assert parse_queues(text).partition.root.children[2].properties == {"twin": "b"}


@pytest.mark.parametrize(
    ("acl", "admitted"),
    [
        ("", ""),
        (" ", ""),
        ("*", "mira tomas system:sa:etl"),
        ("* ops", "mira tomas system:sa:etl"),
        ("mira *", "mira tomas system:sa:etl"),
        ("mira,tomas", "mira tomas"),
        (" ops,sre", "tomas"),
        ("mira,*", "mira"),
        ("mira, tomas", "mira"),
        ("system:sa:etl", "system:sa:etl"),
        (" system:robots", "system:sa:etl"),
    ],
)
def test_acls(acl, admitted):
    people = {"mira": (), "tomas": ("ops",), "system:sa:etl": ("system:robots",)}
    parsed = first_queue(f"{{name: a, submitacl: '{acl}'}}").submit_acl
    assert [u for u in people if parsed.admits(Identity(u, people[u]))] == admitted.split()


@pytest.mark.parametrize(
    ("written", "passes"),
    [
        ("", True),
        ("type: deny", False),
        ("type: Deny, users: [ines]", False),
        ("users: [in.s]", False),
        ("groups: ['ml-.*']", True),
        ("groups: ['^ml-.*']", False),
        ("users: [omar], groups: [x, html-team]", True),
        ("users: ['i.*', 'n.*']", False),
    ],
)
def test_filters(written, passes):
    text = file(partition=f"placementrules: [{{name: user, filter: {{{written}}}}}]")
    [rule] = parse_queues(text).partition.rules
    assert rule.filter.admits(Identity("ines", ("html-team",))) is passes


def rule(text):
    queues = "{name: etl}, {name: labs, parent: true}, {name: Org, parent: true}"
    return file(queues, f"placementrules: [{text}]")


def nested(outer, inner):
    return file(f"{{name: a, {outer}, queues: [{{name: b, {inner}}}]}}")


REFUSED = {
    "no partition named default": "partitions: []",
    "is no partition named default": "partitions: [{name: a, queues: []}, {name: b, queues: []}]",
    "blank or only comments": "  \n",
    "a whole manifest": "kind: ConfigMap\ndata: {}",
    "the file must be a mapping": "- partitions",
    "a partition needs queues": "partitions: [{name: default}]",
    "root cannot have": "partitions: [{queues: [{name: root, resources: {max: {pods: 1}}}]}]",
    "must be identical": "partitions: [{limits: [{users: [a], maxapplications: 1}],"
    " queues: [{name: root, limits: [{users: [a], maxapplications: 2}]}]}]",
    'did you mean "{type: fair}"': file(partition="nodesortpolicy: fair"),
    'did you mean "binpacking"': file(partition="nodesortpolicy: {type: BinPacking}"),
    'not ".inf"': file(partition="nodesortpolicy: {resourceweights: {vcore: .inf}}"),
    'did you mean "true"': file("{name: a, parent: ture}"),
    "a whole number, 0 or more": file("{name: a, maxapplications: -1}"),
    "use 1 to 64 letters": file("{name: 'a b'}"),
    'write a star in quotes, as "*"': "partitions:\n- queues:\n  - submitacl: *\n",
    "remove the Markdown fence": "```yaml\npartitions: []\n```",
    "line 2 has a no-break space": "partitions:\n- name:\N{NO-BREAK SPACE}default\n  queues: []",
    "a comment starts with #": '// exported\n{\n"partitions": []}',
    "if this is a template": "partitions: {{ .Values.partitions }}",
    "no finished anchor": "partitions: &loop [*loop]",
    "<< merges mappings": file("{name: a, <<: 3}"),
    "line 2: YAML does not allow the character U+001B": "partitions:\n# \x1b",
    "line 2: not valid UTF-8": b"partitions:\n# \xe9quipe",
    "above the max of a queue above, 4": nested(
        "resources: {max: {vcore: 4}}", "queues: [{name: c, resources: {max: {vcore: 5}}}]"
    ),
    "guaranteed cpu 5 is above its max, 4": nested(
        "resources: {max: {cpu: 4}}", "resources: {guaranteed: {cpu: 5}}"
    ),
    "above the parent's, 2": nested("maxapplications: 2", "maxapplications: 3"),
    "needs users or groups": file("{name: a, limits: [{maxapplications: 1}]}"),
    "needs maxresources or": file("{name: a, limits: [{users: [x]}]}"),
    "above the queue's max, 1": file(
        "{name: a, resources: {max: {pods: 1}}, limits: [{users: [x], maxresources: {pods: 2}}]}"
    ),
    'user "x" in root.a.b, 1': nested(
        "limits: [{users: [x], maxresources: {pods: 1}}]",
        "limits: [{users: [x], maxresources: {vcore: 1}}],"
        " queues: [{name: c, limits: [{users: [x], maxresources: {pods: 2}}]}]",
    ),
    'unknown placement rule "recovery"': rule("{name: recovery}"),
    'did you mean "fixed"': rule("{name: user, parent: {name: fixd}}"),
    "a fixed rule needs a value": rule("{name: fixed}"),
    "not a valid queue path": rule("{name: fixed, value: root..a, create: true}"),
    "cannot have a parent": rule("{name: fixed, value: root.etl, parent: {name: user}}"),
    'did you mean "root.labs"': rule("{name: fixed, value: lab}"),
    "root.labs, a parent queue": rule("{name: fixed, value: labs}"),
    "below root.etl, a leaf": rule("{name: user, parent: {name: fixed, value: etl}}"),
    "must be allow or deny": rule("{name: user, filter: {type: block}}"),
    "not a regular expression": rule("{name: user, filter: {users: ['(?=a)']}}"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_one_fault_is_one_error(cause):
    [problem] = errors(REFUSED[cause])
    assert cause in str(problem)


WARNED = {
    "only the first YAML document": file() + "\n---\n[",
    "only default is used": file() + "\n- {name: gpu, queues: []}",
    "serves as default": file(partition="name: main"),
    'did you mean "ldap"': file(partition="usergroupresolver: {type: LDAP}"),
    "counts as 7": file("{name: a, maxapplications: 7.5}"),
    "has only zeros": file("{name: a, resources: {max: {pods: 0}}}"),
    'did you mean "512Mi"': file("{name: a, resources: {max: {memory: 512m}}}"),
    "rounded up to 1": file("{name: a, resources: {max: {pods: 0.5}}}"),
    'did you mean "nvidia.com/gpu"': file("{name: a, resources: {max: {gpu: 1}}}"),
    "any queue named root": file("{name: root, resources: {max: {pods: 1}}}"),
    "capitals": file("{name: A, queues: [{name: b, limits: [{users: [x], maxapplications: 1}]}]}"),
    "recovery queue": file("{name: '@recovery@'}"),
    'did you mean "priority.offset"': file("{name: a, properties: {priority.ofset: 1}}"),
    "so the default applies": file("{name: a, properties: {preemption.delay: 0s}}"),
    "quotapreemptionenabled": file("{name: a, properties: {quota.preemption.delay: 1m}}"),
    "no effect on a leaf": file("{name: a, childtemplate: {resources: {max: {memory: 1GB}}}}"),
    "names groups, not users": file("{name: a, submitacl: 'mira, tomas'}"),
    "a star within a list": file("{name: a, submitacl: 'mira,*'}"),
    "which YuniKorn drops": file("{name: a, adminacl: ' system:masters'}"),
    "is not a user name": file("{name: a, submitacl: 9lives}"),
    "no effect in a user rule": rule("{name: user, value: labs}"),
    'did you mean "namespace"': rule("{name: tag, value: namespaces}"),
    "a relative name": rule("{name: fixed, value: rootless, create: true}"),
    "root.root": rule("{name: user, parent: {name: fixed, value: root}}"),
    "root.org, a parent queue": rule("{name: fixed, value: org, create: true}"),
    "lacks create": rule("{name: user, create: true, parent: {name: fixed, value: new}}"),
    "only a list of one entry": rule("{name: user, filter: {users: [a, 'b.*']}}"),
    "inherit preemption.policy;": file(
        "{name: a, parent: true, properties: {preemption.policy: disabled, priority.offset: 1}}",
        "placementrules: [{name: user, create: true, parent: {name: fixed, value: a}}]",
    ),
}


@pytest.mark.parametrize("cause", WARNED)
def test_warnings(cause):
    [warning] = parse_queues(WARNED[cause]).warnings
    assert cause in str(warning)
    assert warning.line


@pytest.mark.parametrize(
    "text",
    [
        file() + "\n---\n",
        file("{name: a, resources: {max: {amd.com/gpu: 1, nvidia.com/mig-1g.5gb: 1}}}"),
        file(
            "{name: a, parent: true, properties: {preemption.policy: disabled}}",
            "placementrules: [{name: tag, value: namespace, create: true}]",
        ),
    ],
)
def test_no_needless_warning(text):
    assert parse_queues(text).warnings == ()


def test_an_excess_that_only_the_cpu_alias_reveals_is_a_warning():
    text = nested("resources: {max: {vcore: 4}}", "resources: {max: {cpu: 8}}")
    messages = [warning.message for warning in parse_queues(text).warnings]
    assert "max cpu 8 is above the max of a queue above, 4" in messages


def test_every_error_is_reported_in_order_and_none_follows_from_another():
    text = """\
partitions:
  - queues:
      - name: org
        maxapplications: 5
        queues:
          - name: a
            maxAplications: 2
          - name: b
            maxapplications: 6
            resources:
              max:
                vcore: 1
                memory: 8gi
          - nmae: c
"""
    assert str(ConfigError(errors(text))).splitlines() == [
        'line 7, queue root.org.a: unknown key "maxAplications"; did you mean "maxapplications"?',
        "line 9, queue root.org.b: maxapplications 6 is above the parent's, 5",
        'line 13, queue root.org.b: memory: "8gi" is not a quantity; did you mean "8Gi"?',
        'line 14, queue root.org: unknown key "nmae"; did you mean "name"?',
    ]


def aliases(first, each, count):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {each.replace('@', f'*a{n}')}\n" for n in range(count)
    )


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: "#" * (16 * 2**20 + 1), "16 MiB"),
        (lambda: "[" * 1_000_000, "200 levels"),
        (lambda: "- " * 1_000_000, "200 levels"),
        (lambda: aliases("[]", "[@]", 300), "200 levels"),
        (lambda: aliases("x", "[@, @]", 40), "1,000,000 values"),
        (lambda: aliases("{x: 1}", "{<<: [@, @]}", 40), "1,000,000 values"),
        (lambda: aliases("x" * 100_000, "[@, @]", 12), "1,000,000 values"),
        (lambda: file("{}," * 5000), "stopped after 1000 errors"),
    ],
)
@memory_capped
def test_limits(make, limit):
    assert limit in errors(make())[-1].message


def test_the_deepest_tree_allowed():
    queue = first_queue("{name: q, queues: [" * 96 + "{name: leaf}" + "]}" * 96)
    for _ in range(96):
        [queue] = queue.children
    assert queue.name == "leaf"


def test_ten_thousand_queues():
    queues = (f"{{name: q{n}, resources: {{max: {{vcore: {n + 1}}}}}}}" for n in range(10_000))
    children = parse_queues(file(",".join(queues))).partition.root.children
    assert [queue.max_resources["cpu"] for queue in children] == list(range(1000, 10**7 + 1, 1000))


@settings(max_examples=400)
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(FULL.split(" ")) - 1),
            st.sampled_from(
                [*FULL.split(), "~", "[]", "{}", "''", "[[]]", "-1", "&a", "*a", "<<:"]
            ),
        ),
        max_size=3,
    )
)
def test_a_damaged_file_is_loaded_or_refused_but_never_crashes(edits):
    words = FULL.split(" ")
    for index, word in edits:
        words[index] = word
    with suppress(ConfigError):
        assert parse_queues(" ".join(words)).partition.root.is_parent
