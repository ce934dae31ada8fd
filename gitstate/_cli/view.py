"""`gitstate ui` and `report`."""

from __future__ import annotations

import json
import os
import sys
import threading
import webbrowser
from urllib.parse import urlencode

import click

from gitstate._cli.command import RUN, SNAPSHOT, command
from gitstate._cli.environment import Environment
from gitstate._cli.remains import note_what_remains
from gitstate._cli.terminal import dim, line, size
from gitstate._sharing.bundles import replacing

# While one thread counts a long run's tokens, a click waits this long after each file that it reads.
_SWITCH_SECONDS = 0.0002


@command("gitstate ui", "gitstate ui trip@plan", "gitstate ui --port 7421 --no-browser")
@click.argument("run", metavar="[RUN[@REV]]", type=SNAPSHOT, required=False)
@click.option("--port", metavar="N", type=click.IntRange(0, 65535), help="Default: one for this store. 0 is any.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--new-token", is_flag=True, help="Lock out every browser that has the old one.")
def ui(env: Environment, run: str | None, port: int | None, no_browser: bool, new_token: bool) -> None:
    """Look at the runs in a browser: their steps, states, prompts and differences, as they happen.

    It listens on 127.0.0.1 until Ctrl-C. The address that it prints holds a token. The port stays the same for one
    store, so bookmarks outlast a restart.
    """
    from gitstate_daemon.server import Daemon
    from gitstate_daemon.viewer.bookmarks import Tokens, open_usual_port
    from gitstate_daemon.viewer.routes import PUBLIC, make_router

    place = {}
    if run is not None:
        opened, revision = env.locate(run)
        place = {"run": opened.name, **({"at": opened.at(revision).id} if revision else {})}
    tokens = Tokens(env.store, renew=new_token)
    token = tokens.current
    with Daemon(env.store, api=False) as daemon:
        origin = open_usual_port(daemon, env.store, token) if port is None else daemon.open_port(port, token)
        # In the fragment, which a browser neither sends nor passes on.
        url = f"{origin}/#{urlencode({'token': token, **place}, errors='replace')}"
        daemon.app.include_router(make_router(env.store))

        def announce() -> None:
            env.print(json.dumps({"url": url}) if env.json else url)
            env.note(dim(f"Showing {line(str(env.store.path))}. Ctrl-C ends it."))
            if not no_browser and _has_a_screen():
                threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

        sys.setswitchinterval(_SWITCH_SECONDS)
        daemon.run(announce, public=PUBLIC, admits=tokens.admits_earlier)


@command("gitstate report trip -o trip.html", "gitstate report trip -o trip.html --without-calls")
@click.argument("run", type=RUN)
@click.option("-o", "--output", metavar="FILE", type=click.Path(readable=False), required=True, help="The file.")
@click.option("--without-calls", is_flag=True, help="Leave out the prompts and answers.")
@click.option("--allow-secrets", is_flag=True, help="Write it even if the run seems to hold credentials.")
def report(env: Environment, run: str, output: str, **options: bool) -> None:
    """Write a run as one HTML file: the viewer, working offline, to attach to a bug report.

    A likely credential anywhere in the run's history stops it.
    """
    from gitstate_daemon.viewer.report import WHAT_REMAINS, make_report

    opened = env.store.open(run)
    with replacing(output) as file:
        written = file.write(make_report(opened, **options))
    if options["without_calls"]:
        env.note(WHAT_REMAINS)
        note_what_remains(env, opened)
    if env.json:
        env.print_json({"run": run, "file": output, "bytes": written})
    else:
        env.print(f"Wrote {line(run)} to {line(output)} ({size(written)}).")


def _has_a_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
