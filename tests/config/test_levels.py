import pytest

from corral.config.files import load_file
from corral.config.levels import parse_levels
from corral.config.problems import ConfigError
from corral.config.properties import inherit, interpret
from tests.config.test_configmaps import load

SETTING = "corral.topology.levels"


@pytest.mark.parametrize(
    ("text", "levels"),
    [
        ("", []),
        (" a.io/block ,\n a.io/rack,\n", ["a.io/block", "a.io/rack"]),
        ("rack,kubernetes.io/hostname", ["rack"]),
        ("GKE", [f"cloud.google.com/gce-topology-{it}" for it in ("block", "subblock", "host")]),
        ("zone,eks", ["zone", *(f"topology.k8s.aws/network-node-layer-{n}" for n in "123")]),
    ],
)
def test_levels(text, levels):
    assert list(parse_levels(text)) == levels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("block rack", '"block rack" is not a node label\'s key or one of gke, eks, oci, nvidia'),
        ("[block, rack]", "separated by commas"),
        ("rack,block,rack", '"rack" is listed twice'),
        ("oci,oci", "is listed twice"),
        ("kubernetes.io/hostname,rack", "can only be last"),
        (",".join(f"l{n}" for n in range(17)), "17 levels are more than the limit of 16"),
    ],
)
def test_bad_levels_are_refused(text, message):
    with pytest.raises(ConfigError, match=f"key {SETTING}: .*{message}"):
        load({SETTING: text})


def test_levels_reload():
    running = load({SETTING: "rack"}).configuration
    loaded = load({SETTING: "block,rack"}, running=running)
    assert (loaded.configuration.options.levels, loaded.warnings) == (("block", "rack"), ())


def test_a_child_inherits_a_level_or_undoes_it():
    parent = {"corral.topology.required": "block", "corral.topology.preferred": "rack"}
    child = interpret(inherit(parent, {"corral.topology.required": "none"}))
    assert (child.required_level, child.preferred_level) == ("", "rack")


QUEUES = """\
queues.yaml: |
  partitions:
  - queues:
    - name: ml
      parent: true
      properties:
        corral.topology.required: row
        corral.topology.preferred: rack
      childtemplate:
        properties: {corral.topology.preferred: a.io/rak}
"""


def test_a_queues_unknown_level_is_named_with_those_that_exist():
    row, rak = load_file(f"{QUEUES}{SETTING}: a.io/block,a.io/rack").warnings
    assert str(row) == (
        'line 7, queue root.ml: corral.topology.required: "row" is not a level, so its gangs wait; '
        "the levels are a.io/block, a.io/rack, kubernetes.io/hostname"
    )
    assert (rak.line, rak.suggestion) == (10, "a.io/rack")


def test_a_queues_level_needs_the_setting():
    messages = [each.message for each in load_file(QUEUES).warnings]
    assert [each.endswith(f"{SETTING} is not set") for each in messages] == [True] * 3
