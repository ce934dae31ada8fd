"""Running the command line: in this process for speed, or as the real program."""

import json
import subprocess
import sys
from dataclasses import dataclass

from click.testing import CliRunner

from gitstate._cli.main import execute


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(store, *arguments, input=None, status=0):
    """Run `gitstate --store STORE ...` in this process. `store` is a Store, a path or None. Asserts the status."""
    with CliRunner().isolation(input=input) as (out, err, _):
        found = execute(_words(store, arguments))
        sys.stdout.flush()
        sys.stderr.flush()
        result = Result(found, out.getvalue().decode(), err.getvalue().decode())
    return _checked(result, status)


def command_line(store, *arguments):
    """The argv of the real program, for `subprocess.Popen`."""
    return [sys.executable, "-m", "gitstate", *_words(store, arguments)]


def cli_process(store, *arguments, status=0, **options):
    """As `cli`, in a process of its own. Options go to `subprocess.run`."""
    done = subprocess.run(command_line(store, *arguments), capture_output=True, text=True, timeout=120, **options)
    return _checked(Result(done.returncode, done.stdout, done.stderr), status)


def _words(store, arguments):
    return [*([] if store is None else ["--store", str(getattr(store, "path", store))]), *map(str, arguments)]


def _checked(result, status):
    assert status is None or result.status == status, f"exit status {result.status}\n{result.out}{result.err}"
    return result
