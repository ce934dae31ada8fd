"""The real git program, shielded from the developer's own configuration."""

import os
import subprocess

GIT_ENV = {
    **{name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_AUTHOR_NAME": "tester",
    "GIT_AUTHOR_EMAIL": "tester@example.invalid",
    "GIT_COMMITTER_NAME": "tester",
    "GIT_COMMITTER_EMAIL": "tester@example.invalid",
}


def try_git(folder, *args):
    command = ["git", "-C", str(folder), *map(str, args)]
    return subprocess.run(command, env=GIT_ENV, capture_output=True, text=True, errors="replace")


def git(folder, *args):
    result = try_git(folder, *args)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_fsck_clean(repository):
    result = try_git(repository, "fsck", "--strict", "--no-dangling", "--no-progress")
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
