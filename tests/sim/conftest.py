import pytest


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Messages then name files as a user would see them."""
    monkeypatch.chdir(tmp_path)
