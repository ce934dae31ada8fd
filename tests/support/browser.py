"""A real Chromium, kept off the network, and a real viewer for it to open."""

import contextlib
import json
import os
import shutil
import subprocess
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

from support.cli import command_line

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
_QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET.split())


class Viewer:
    """`with Viewer(store) as viewer:` runs `gitstate ui`. `.url` holds the token; `.at(run=...)` names a place."""

    def __init__(self, store, *arguments, **options):
        # Its token is kept beside the store, and not in the user's home.
        options["env"] = {**options.get("env", os.environ), "XDG_STATE_HOME": str(store.path.parent / "state")}
        self.process = subprocess.Popen(
            command_line(store, "ui", "--json", *(arguments or ["--no-browser"])),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def __enter__(self):
        ready = self.process.stdout.readline()
        assert ready.startswith('{"url"'), ready + self.stop()
        self.url = json.loads(ready)["url"]
        self.origin, _, fragment = self.url.partition("/#")
        self.token = fragment.removeprefix("token=").partition("&")[0]
        return self

    def __exit__(self, *exception):
        if self.process.returncode is None:
            self.stop()

    def at(self, **place):
        return f"{self.origin}/#{urlencode({'token': self.token, **place})}"

    def stop(self):
        """Gives what it wrote to stderr."""
        self.process.terminate()
        return self.process.communicate(timeout=30)[1]
