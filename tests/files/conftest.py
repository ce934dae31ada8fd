import os
import tempfile

import pytest


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path_factory, monkeypatch):
    """Where this test's scratch copies go. None may be left behind."""
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert not [name for name in os.listdir(folder) if name.startswith("gitstate-scratch")]


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my café"
    folder.mkdir()
    return folder
