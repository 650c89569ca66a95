"""Each transcript is one promise. `python -m tests.scenarios` regenerates them."""

import pytest

from tests.scenarios.transcript import TRANSCRIPTS, replay


@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: path.stem)
def test_transcript(path):
    expected = path.read_text()
    assert replay(expected) == expected
