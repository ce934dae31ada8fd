"""The Git repository that a folder belongs to. The user's is only ever read; a scratch copy gets one of its own."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from typing import Any, NamedTuple

from gitstate._files.ignore import IGNORE_FILE, Rules, read_patterns
from gitstate._files.listing import signature
from gitstate._values.records import RepositoryState

# Python's caches hold times and paths, so they would differ in every run.
_IGNORED_BY_DEFAULT = ("__pycache__/", ".DS_Store", ".venv/", "venv/", "node_modules/")
_MOST_TAGS = 200
_MOST_OBJECT_FILES, _MOST_OBJECT_BYTES = 1000, 32 << 20
_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REF = re.compile(r"refs/(?:heads|tags)/(?!.*\.\.)[^\0- \x7f~^:?*\[\\]+")
_STAGED = re.compile(rf"(?:000000|100644|100755|120000|160000) (?:{_ID.pattern})\t[^\0]+")
_SIGNS_OF_CHANGE = ("HEAD", "index", "logs/HEAD", "packed-refs", "refs/heads", "refs/tags", "reftable")


def _git(folder: str, *arguments: str, stdin: str = "") -> str | None:
    """What Git prints, or None if it fails or is not installed."""
    environment = {name: v for name, v in os.environ.items() if not name.startswith("GIT_") or "CONFIG" in name}
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", folder, *arguments]
    try:
        done = subprocess.run(command, input=os.fsencode(stdin), capture_output=True, env=environment, check=False)
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout)


class Project(NamedTuple):
    top: str
    git_folder: str
    common_folder: str
    """Differs from `git_folder` in a linked worktree."""
    object_format: str

    def read_state(self) -> RepositoryState:
        """What `git status`, `git diff` and `git log` go by, beside the files and the objects."""
        refs = {name: id for name, id, _ in self.refs() if _REF.fullmatch(name)}
        if sum(name.startswith("refs/tags/") for name in refs) > _MOST_TAGS:
            refs = {name: id for name, id in refs.items() if name.startswith("refs/heads/")}
        head = (_git(self.top, "symbolic-ref", "-q", "HEAD") or _git(self.top, "rev-parse", "HEAD") or "").strip()
        base = refs.get(head) or (head if _ID.fullmatch(head) else self._empty_tree())
        fields = (_git(self.top, "diff-index", "--cached", "--no-renames", "-z", base, "--") or "").split("\0")
        changes = [(facts.split(), path) for facts, path in zip(fields[::2], fields[1::2], strict=False)]
        staged = [f"{facts[1]} {facts[3]}\t{path}" for facts, path in changes if facts[4] != "U"]
        return {"head": head, "refs": refs, "staged": staged}

    def fingerprint(self) -> list[object]:
        """Changes whenever `read_state` may."""
        found: list[object] = []
        for folder in {self.git_folder, self.common_folder}:
            for name in _SIGNS_OF_CHANGE:
                with contextlib.suppress(OSError):
                    found.append(signature(os.lstat(f"{folder}/{name}")))
        return found

    def refs(self) -> list[list[str]]:
        listed = _git(self.top, "for-each-ref", "--format=%(refname) %(objectname) %(symref)") or ""
        return [line.split(" ") for line in listed.split("\n") if line]

    def _empty_tree(self) -> str:
        return (_git(self.top, "hash-object", "-t", "tree", "--stdin") or "").strip()


def find_project(folder: str, *, above: bool = True) -> Project | None:
    """`folder` is a real path. A repository above it counts unless it ignores the folder."""
    top = folder
    while not os.path.lexists(f"{top}/.git"):
        if not above or top == "/":
            return None
        top = os.path.dirname(top)
    facts = _git(top, "rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir", "--show-object-format")
    lines = (facts or "").split("\n")
    if len(lines) != 5 or lines[0] != top or (top != folder and _git(top, "check-ignore", "-q", folder) is not None):
        return None
    return Project(top, os.path.join(top, lines[1]), os.path.join(top, lines[2]), lines[3])


def outer_rules(folder: str, project: Project | None) -> Rules:
    """The patterns that apply to a folder from outside it."""
    rules = Rules().within("", "\n".join(_IGNORED_BY_DEFAULT).encode())
    if project is None:
        return rules
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    own = (_git(project.top, "config", "--path", "core.excludesFile") or "").strip() or f"{home}/git/ignore"
    lead = (folder + "/").removeprefix(project.top.rstrip("/") + "/")
    for file in (os.path.join(project.top, own), f"{project.common_folder}/info/exclude"):
        rules = rules.within("", read_patterns(file, follow=True), lead=lead)
    while lead:
        rules = rules.within("", read_patterns((folder + "/").removesuffix(lead) + IGNORE_FILE), lead=lead)
        lead = lead.partition("/")[2]
    return rules


def tracked_though_ignored(folder: str, project: Project | None) -> set[str]:
    patterns = ["--exclude-standard", *(f"--exclude={pattern}" for pattern in _IGNORED_BY_DEFAULT)]
    listed = _git(folder, "ls-files", "-z", "--cached", "--ignored", *patterns) if project else None
    paths = [path.split("/") for path in (listed or "").split("\0") if path]
    return {"/".join(parts[:size]) for parts in paths for size in range(1, len(parts) + 1)}


def checked_state(state: Any) -> RepositoryState | None:
    """A state from a run's record, which may be someone else's, if all that it holds is well formed."""
    with contextlib.suppress(TypeError, KeyError, AttributeError):
        checks = [(_REF if state["head"].startswith("refs/") else _ID).fullmatch(state["head"])]
        checks += [_REF.fullmatch(name) and _ID.fullmatch(id) for name, id in state["refs"].items()]
        if all(checks) and all(map(_STAGED.fullmatch, state["staged"])):
            return {"head": state["head"], "refs": state["refs"], "staged": list(state["staged"])}
    return None


class Mirror:
    """A repository in a scratch copy, which has the objects and settings of the user's and nothing else in common."""

    def __init__(self, source: Project, top: str, lead: str = "") -> None:
        """`lead` goes from `top` down to the recorded folder. Git is told to expect no file outside that."""
        self._source, self.top, self._lead, self._folder = source, top, lead, f"{top}/.git"
        self._mapped_links: set[str] = set()
        os.mkdir(self._folder)
        os.mkdir(f"{self._folder}/info")
        self._bring_objects()
        for name in ("info/exclude", "info/attributes", "shallow"):
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(f"{source.common_folder}/{name}", f"{self._folder}/{name}")
        included = f"{source.common_folder}/config".replace("\\", "\\\\").replace('"', '\\"')
        self._write(
            "config",
            f'[include]\n\tpath = "{included}"\n[extensions]\n\tobjectformat = {source.object_format}\n'
            "[core]\n\trepositoryformatversion = 1\n\tbare = false\n\tfsmonitor = false\n[gc]\n\tauto = 0\n",
        )

    def unmap_for_git(self, prefix: str, paths: list[str]) -> None:
        """These files name the scratch copy in place of the folder. Git is to see them as they were."""
        self._mapped_links = {self._lead + path for path in paths if os.path.islink(f"{self.top}/{self._lead}{path}")}
        lines = (re.sub(r"[^\w./-]", "?", self._lead + path, flags=re.ASCII) for path in paths)
        self._write("info/attributes", "".join(f"\n/{line} filter=gitstate" for line in lines) + "\n", "a")
        self._write("config", f"[filter \"gitstate\"]\n\tclean = sed -e 's|{prefix}/~|~|g' -e 's|{prefix}||g'\n", "a")

    def set_state(self, state: RepositoryState) -> bool:
        """False, with nothing changed, if the commit that was checked out is no longer to be had."""
        self._write("HEAD", "ref: refs/heads/main\n", "x")
        os.makedirs(f"{self._folder}/refs", exist_ok=True)
        head = state["refs"].get(state["head"]) or (state["head"] if _ID.fullmatch(state["head"]) else None)
        wanted = {*state["refs"].values(), *([head] if head else ())}
        answers = _git(self.top, "cat-file", "--batch-check", stdin="".join(f"{id}\n" for id in wanted)) or ""
        missing = {line.split()[0] for line in answers.splitlines() if line.endswith(" missing")}
        if head in missing:
            return False
        self._set_refs({name: id for name, id in state["refs"].items() if id not in missing})
        self._write("HEAD", f"{'ref: ' * state['head'].startswith('refs/')}{state['head']}\n")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/index")
        _git(self.top, "read-tree", head or "--empty")
        if state["staged"]:
            _git(self.top, "update-index", "-z", "--index-info", stdin="\0".join([*state["staged"], ""]))
        if self._lead or self._mapped_links:  # Git passes no link through a filter, so it must not look at those
            paths = (_git(self.top, "ls-files", "-z") or "").split("\0")
            hidden = (path for path in paths if path in self._mapped_links or not path.startswith(self._lead))
            outside = "".join(f"{path}\0" for path in hidden if path)
            _git(self.top, "update-index", "-z", "--skip-worktree", "--stdin", stdin=outside)
        return True

    def _set_refs(self, recorded: dict[str, str]) -> None:
        """Branches and tags as recorded, and what is not recorded, such as remotes' branches, as it is today."""
        today = self._source.refs()
        shutil.rmtree(f"{self._folder}/refs")
        os.makedirs(f"{self._folder}/refs/heads")
        has_many_tags = sum(name.startswith("refs/tags/") for name, _, _ in today) > _MOST_TAGS
        replaced = ("refs/heads/", "refs/stash", *["refs/tags/"] * (not has_many_tags))
        refs = {name: id for name, id, target in today if not target and not name.startswith(replaced)} | recorded
        self._write("packed-refs", "".join(f"{id} {name}\n" for name, id in sorted(refs.items())))
        for name, _, target in today:
            if target:
                os.makedirs(os.path.dirname(f"{self._folder}/{name}"), exist_ok=True)
                self._write(name, f"ref: {target}\n")

    def _bring_objects(self) -> None:
        """A small store is copied. A large one is borrowed: Git reads it, and adds new objects to its own."""
        source, own = os.path.realpath(f"{self._source.common_folder}/objects"), f"{self._folder}/objects"
        if not os.path.exists(f"{source}/info/alternates") and is_within(
            source, _MOST_OBJECT_FILES, _MOST_OBJECT_BYTES
        ):
            with contextlib.suppress(shutil.Error):  # Git may be repacking it
                shutil.copytree(source, own, copy_function=shutil.copyfile)
                return
        os.makedirs(f"{own}/info", exist_ok=True)
        self._write("objects/info/alternates", source + "\n")

    def _write(self, name: str, text: str, mode: str = "w") -> None:
        with contextlib.suppress(FileExistsError), open(f"{self._folder}/{name}", mode + "b") as file:
            file.write(os.fsencode(text))


def is_within(path: str, most_files: int, most_bytes: int) -> bool:
    """Whether a folder is no larger than this. It looks no further than it must."""
    for folder, folders, files in os.walk(path):
        most_files -= len(folders) + len(files)
        if most_files < 0:
            return False
        for name in files:
            with contextlib.suppress(OSError):
                most_bytes -= os.lstat(f"{folder}/{name}").st_size
        if most_bytes < 0:
            return False
    return True
