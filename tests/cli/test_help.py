import re

import pytest

from corral.cli import app

COMMANDS = [name for name in app if not name.startswith("-")]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_says_what_a_command_does_and_lists_its_options(command, capsys):
    app(["--help"], result_action="return_value")
    assert re.search(rf"(?m)^\W+{command} +[A-Z]\w+ \w", capsys.readouterr().out)
    app([command, "--help"], result_action="return_value")
    assert re.search(r"Parameters|Arguments", capsys.readouterr().out)
