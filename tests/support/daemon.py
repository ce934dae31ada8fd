"""A real `gitstate serve`, in a process group of its own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx

import gitstate

GITSTATE = [sys.executable, "-c", "from gitstate._cli.main import main; main()"]


class Daemon:
    """`with Daemon(folder, "--port", 0) as daemon:` gives `.socket`, `.url`, `.token`, `.connect()` and `.http()`."""

    def __init__(self, store, *options):
        self.store = Path(store)
        self.command = [*GITSTATE, "--store", str(store), "serve", "--json", *map(str, options)]
        self._closing = contextlib.ExitStack()
        self._log = self._closing.enter_context(tempfile.TemporaryFile("a+"))  # noqa: SIM115
        self._groups = []

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        with self._closing:
            if self.process.poll() is None:
                self.stop()
            for group in self._groups:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, signal.SIGKILL)

    def start(self):
        self.process = subprocess.Popen(
            self.command, stdout=subprocess.PIPE, stderr=self._log, text=True, start_new_session=True
        )
        self._groups.append(self.process.pid)
        with self.process.stdout:
            ready = self.process.stdout.readline()
        assert ready and "error" not in json.loads(ready), (self.process.wait(), ready, self.log)
        self.facts = json.loads(ready)
        self.socket, self.url = self.facts["socket"], self.facts.get("url")
        self.token = Path(self.facts["token_file"]).read_text() if self.url else None
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(30)

    def kill(self, *, workers_too=True):
        (os.killpg if workers_too else os.kill)(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def pids(self):
        """Its own and its workers'."""
        rows = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True).stdout.splitlines()
        children = [int(pid) for pid, parent in map(str.split, rows) if int(parent) == self.process.pid]
        return [self.process.pid, *children]

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def connect(self, **options):
        return self._closing.enter_context(gitstate.connect(self.socket, **options))

    def http(self):
        """A plain client on the socket."""
        transport = httpx.HTTPTransport(uds=self.socket, verify=False)
        client = httpx.Client(transport=transport, base_url="http://localhost", timeout=30, trust_env=False)
        return self._closing.enter_context(client)
