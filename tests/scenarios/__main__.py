"""Rewrite every transcript with what the engine does now. Then read the diff."""

from tests.scenarios.transcript import TRANSCRIPTS, replay

for path in TRANSCRIPTS:
    path.write_text(replay(path.read_text()))
