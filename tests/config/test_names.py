import pytest

from corral.config.names import is_group_name, is_queue_name, is_user_name


@pytest.mark.parametrize(
    ("name", "queue", "user", "group"),
    [
        ("etl", True, True, True),
        ("", False, False, False),
        ("etl\n", False, False, False),
        ("9lives", True, False, False),
        ("ana.ruiz", False, True, True),
        ("system:serviceaccount:ci:runner", True, True, True),
        ("omar@corp/eu#1", True, True, False),
        ("host$", False, True, False),
        ("équipe", False, False, False),
        ("q" * 64, True, True, True),
        ("q" * 65, False, True, True),
    ],
)
def test_names(name, queue, user, group):
    assert (is_queue_name(name), is_user_name(name), is_group_name(name)) == (queue, user, group)
