"""`gitstate diff`."""

from __future__ import annotations

import click

from gitstate._cli.changes import change_lines
from gitstate._cli.command import SNAPSHOT, command
from gitstate._cli.environment import Environment
from gitstate._cli.files import file_change_document, file_change_lines
from gitstate._cli.snapshots import headline
from gitstate._cli.terminal import dim
from gitstate._errors import GitStateError
from gitstate._format.file_trees import FileTrees
from gitstate._format.nodes import Reader
from gitstate._format.tree import Tree
from gitstate._store.files import file_changes
from gitstate._store.id_changes import without_id_changes
from gitstate._store.interface import commit_of, history_of
from gitstate._store.snapshot import Snapshot, changes_between
from gitstate._store.thread_messages import ListedMessages, in_thread


@command("gitstate diff trip@plan", "gitstate diff trip@v1 trip@main", "gitstate diff monday tuesday --ignore-ids")
@click.argument("first", metavar="RUN[@REV]", type=SNAPSHOT)
@click.argument("second", metavar="[RUN[@REV]]", type=SNAPSHOT, required=False)
@click.option("--ignore-ids", is_flag=True, help="Leave out changes of generated ids, such as UUIDs and call ids.")
def diff(env: Environment, first: str, second: str | None, ignore_ids: bool) -> int:
    """Show what a snapshot changed, or how two snapshots differ. They may be of different runs.

    Files are shown as files/PATH. Exits with 1 if the states or the files differ.
    """
    old: Snapshot | None
    if second is None:
        new = env.snapshot(first)
        old = new.run.at(new.parents[0]) if new.parents else None
        before = history_of(new).readable_state(commit_of(old) if old else None)
    else:
        old, new = env.snapshot(first), env.snapshot(second)
        before = history_of(old).state(commit_of(old))
    tree, history = Tree(_reader(old, new)), history_of(new)
    states = [before, history.state(commit_of(new))]
    if any(in_thread(history_of(side), commit_of(side)) for side in (old or new, new)):
        states = list(map(ListedMessages(tree).state, states))
    changes = changes_between(tree, *states)
    if ignore_ids and changes:
        changes = without_id_changes(changes, *map(tree.load, states))
    roots = (history_of(side).files_id(commit_of(side)) if side else None for side in (old, new))
    files = list(file_changes(FileTrees(_reader(old, new)), *roots))
    if env.json:
        env.print_json([*changes, *map(file_change_document, files)])
    elif not changes and not files:
        env.note("The states are the same" + ", generated ids aside" * ignore_ids + ".")
    else:
        env.print(f"{dim('from')} {headline(old) if old else 'nothing'}\n{dim('to')}   {headline(new)}\n")
        env.print("\n".join([*change_lines(changes), *file_change_lines(files)]))
    return int(bool(changes or files))


def _reader(old: Snapshot | None, new: Snapshot) -> Reader:
    def read(id: bytes, type: int) -> bytes:
        # Objects are named by their content, so either run may supply one, and what the two share is never read.
        try:
            return history_of(new).repository.read(id, type)
        except GitStateError:
            return history_of(old or new).repository.read(id, type)

    return read
