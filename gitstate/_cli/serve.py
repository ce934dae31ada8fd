"""`gitstate serve`, `watch` and `mcp`."""

from __future__ import annotations

import importlib.util
import json
from pathlib import Path

import click

from gitstate._cli.command import BRANCH, RUN, command
from gitstate._cli.environment import Environment
from gitstate._cli.terminal import colour, dim, line, short
from gitstate._client.address import default_socket
from gitstate._client.wire import snapshot_document
from gitstate._errors import GitStateError
from gitstate._store.interface import prepare_store
from gitstate._store.snapshot import Snapshot
from gitstate._values.documents import read_json
from gitstate._values.tagged import tag

_MOST_WRITES_SHOWN = 5


@command("gitstate serve", "gitstate serve --socket /tmp/agents.sock", "gitstate serve --port 7420")
@click.option("--socket", metavar="PATH", type=click.Path(path_type=Path), help="Default: STORE/.daemon/socket.")
@click.option(
    "--port", metavar="N", type=click.IntRange(0, 65535), help="Also listen on 127.0.0.1, with a token. 0 is any port."
)
def serve(env: Environment, socket: Path | None, port: int | None) -> None:
    """Share the store with local agents, over HTTP on a Unix socket that only you can use.

    It prints where it listens once it is ready, and runs until Ctrl-C or SIGTERM. The token for --port is kept in
    STORE/.daemon/token.
    """
    from gitstate_daemon import sockets
    from gitstate_daemon.server import Daemon

    prepare_store(env.store)
    if socket is None:
        sockets.daemon_folder(env.store)
    socket = socket or default_socket(env.store.path)
    facts = {"store": str(env.store.path), "socket": str(socket.absolute())}

    def announce() -> None:
        if env.json:
            env.print_bytes(_one_line(facts))
        else:
            env.print("\n".join(f"{name.replace('_', ' '):<11} {line(fact)}" for name, fact in facts.items()))

    with Daemon(env.store) as daemon:
        daemon.open_socket(socket)
        if port is not None:
            token_file = sockets.daemon_folder(env.store) / "token"
            facts |= {"url": daemon.open_port(port, sockets.kept_token(token_file)), "token_file": str(token_file)}
        daemon.run(announce)


@command("gitstate watch trip", "gitstate watch trip --branch main --path outputs/plan --json")
@click.argument("run", type=RUN)
@click.option("--branch", type=BRANCH, help="Only this branch's own snapshots.")
@click.option("--path", metavar="PATH", help="Only snapshots that change this path.")
@click.option("--after", metavar="CURSOR", help="A JSON map of branches to hashes; {} is the beginning. Default: now.")
@click.option(
    "--timeout", metavar="SECONDS", type=click.FloatRange(min=0), help="End after this long with nothing new."
)
def watch(
    env: Environment, run: str, branch: str | None, path: str | None, after: str | None, timeout: float | None
) -> None:
    """Print a run's snapshots as they are committed, by a daemon or by any other program.

    With --json, each is one line. It needs no daemon.
    """
    cursor = None if after is None else read_json(after, "--after")
    with env.store.open(run).watch(after=cursor, branch=branch, path=path, timeout=timeout) as snapshots:
        env.note(dim(f"Watching {line(run)}. Ctrl-C ends it."))
        for snapshot in snapshots:
            if env.json:
                env.print_bytes(_one_line(snapshot_document(snapshot)))
            else:
                env.print(_row(snapshot))


@command("gitstate mcp", "gitstate --store runs mcp --agent reviewer", json=False)
@click.option("--agent", metavar="NAME", default="mcp", help="The author of its commits. Default: mcp.")
def mcp(env: Environment, agent: str) -> None:
    """Offer the store to an agent as Model Context Protocol tools, on stdin and stdout.

    An MCP client starts this command itself. It needs no daemon.
    """
    if importlib.util.find_spec("mcp") is None:
        raise GitStateError("The MCP SDK is not installed.", "Install the extra: pip install 'gitstate-store[mcp]'.")
    from gitstate_daemon.mcp_server import make_server

    make_server(env.store, agent).run()


def _one_line(value: object) -> bytes:
    return json.dumps(tag(value)).encode() + b"\n"


def _row(snapshot: Snapshot) -> str:
    step = snapshot.step
    more = ", …" if len(step.writes) > _MOST_WRITES_SHOWN else ""
    writes = ", ".join(line(path, 60) for path in step.writes[:_MOST_WRITES_SHOWN]) + more
    kind = "" if step.kind in ("step", step.name) else f" ({line(step.kind)})"
    where = f"{colour(short(snapshot.id), 'yellow')}  {line(snapshot.branch)}:v{snapshot.number}"
    return f"{where}  {line(step.name)}{kind}  {dim(f'by {line(step.agent)}')}  {writes}".rstrip()
