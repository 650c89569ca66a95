import json
import subprocess
import sys

import pytest

HOSTILE = 'one\n2026 error forged \x1b[2J "quoted" %s {braces} \u202e\udc80'


def output_of(code, log_format):
    """Logging is the process's own, so each test gets a process."""
    start = (
        "import logging, structlog\n"
        "from corral.service import logs\n"
        f"logs.configure({log_format!r})\n"
        f"text = {HOSTILE!r}\n"
        "log = structlog.get_logger('corral.service.write_log')\n"
    )
    command = [sys.executable, "-c", start + code]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()


EVERY_ROUTE = """
log.warning(text, pod=text)
logging.getLogger("aiohttp").error("%s", text)
log.error("failed", exc_info=ValueError(text))
"""


@pytest.mark.parametrize("log_format", ["json", None])
def test_json_has_one_line_an_entry_and_keeps_text_exactly(log_format):
    ours, foreign, crash = map(json.loads, output_of(EVERY_ROUTE, log_format))
    assert (ours["event"], ours["pod"], ours["level"]) == (HOSTILE, HOSTILE, "warning")
    assert (foreign["event"], foreign["logger"]) == (HOSTILE, "aiohttp")
    assert crash["exception"] == f"ValueError: {HOSTILE}"
    assert list(ours)[:4] == list(foreign) == ["time", "level", "logger", "event"]


def test_on_the_console_text_neither_starts_a_line_nor_steers_the_terminal():
    lines = output_of(EVERY_ROUTE, "console")
    assert all(line.isprintable() for line in lines)
    assert [line.split()[1] for line in lines if line[0] != " "] == ["warning", "error", "error"]
    assert 'pod="one\\n2026 error forged \\u001b[2J \\"quoted\\" %s {braces}' in lines[0]


def test_the_longest_prefix_sets_a_level_and_new_levels_replace_the_old():
    code = """
kube = structlog.get_logger("corral.kube.informer")
for step, levels in enumerate([{}, {"": 40, "core": 10}, {"core": 10, "core.scheduler": 30}, {}]):
    logs.set_levels(levels)
    log.debug(f"write {step}")
    kube.info(f"kube {step}")
"""
    events = [json.loads(line)["event"] for line in output_of(code, "json")]
    assert events == ["kube 0", "write 1", "kube 2", "kube 3"]
