import pytest

import gitstate
from support.git import assert_fsck_clean, git
from support.git_server import PASSWORD, USER, git_server


@pytest.fixture(autouse=True)
def git_config(tmp_path, monkeypatch):
    """The user's global Git configuration, empty. Nothing may prompt."""
    path = tmp_path / "gitconfig"
    path.touch()
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_TERMINAL_PROMPT", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return path


@pytest.fixture
def other(tmp_path):
    """A colleague's store."""
    with gitstate.Store(tmp_path / "other") as store:
        yield store
    for repository in store.path.glob("*.git"):
        assert_fsck_clean(repository)


@pytest.fixture
def remote(tmp_path):
    path = tmp_path / "remote.git"
    git(tmp_path, "init", "--quiet", "--bare", "--template=", path)
    git(path, "config", "receive.fsckObjects", "true")
    return path


@pytest.fixture
def server(remote, git_config):
    """Serves `remote`. The password is known only to the user's credential helper."""
    git_config.write_text(f'[credential]\nhelper = "!f() {{ echo username={USER}; echo password={PASSWORD}; }}; f"\n')
    with git_server(remote.parent) as server:
        server.remote = f"{server.url}/remote.git"
        yield server


@pytest.fixture
def run(store):
    return store.create("trip", {"goal": "Plan a trip", "notes": [], "cost": 0}, rules={"notes": "append"})
