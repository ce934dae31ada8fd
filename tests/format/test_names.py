import re
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

import gitstate
from gitstate._format.names import branch_ref, key_stems, ref_branch
from support.git import git
from support.values import AWKWARD_KEYS, keys

NAMES = [
    *(key for key in AWKWARD_KEYS if 0 < len(key) <= 200),
    "HEAD",
    "a.lock",
    "a..b",
    "@{",
    "-f",
    "語" * 200,
    "." * 200,
]
NAMES = list(
    {name.casefold(): name for name in NAMES}.values()
)  # some disks cannot keep apart refs that differ by case
NOT_ON_WINDOWS = re.compile(r'[<>:"|?*\\/\x00-\x1f]|[. ]\Z|\A(CON|PRN|AUX|NUL|COM\d|LPT\d) *(\.|\Z)', re.IGNORECASE)


def assert_portable(names):
    assert [name for name in names if NOT_ON_WINDOWS.search(name) or not 0 < len(name.encode()) < 250] == []
    assert len({unicodedata.normalize("NFD", name).casefold() for name in names}) == len(names)


@given(st.lists(keys | st.text("aAkKsSß\u212a\u017f%41.", max_size=3), unique=True, max_size=30))
def test_the_names_of_one_folder_suit_every_file_system(keys):
    assert_portable(key_stems(tuple(keys)))


def test_awkward_keys_as_files_and_folders_check_out(store, tmp_path):
    state = {"files": dict.fromkeys(AWKWARD_KEYS, "x"), "folders": {key: {"a": 1} for key in AWKWARD_KEYS}}
    run = store.create("r", state)
    git(tmp_path, "clone", "-q", "-c", "core.protectNTFS=true", "-c", "core.protectHFS=true", run.path, "clone")
    assert git(tmp_path / "clone", "status", "--porcelain") == ""
    for folder in state:
        assert_portable([file.name for file in (tmp_path / "clone/state" / folder).iterdir()])


@given(st.text(min_size=1, max_size=200))
def test_a_branchs_name_is_read_back_from_its_ref(name):
    assert ref_branch(branch_ref(name)) == name


def test_any_text_names_a_branch_a_step_or_an_agent(store):
    run = store.create("r")
    for name in NAMES:
        run.commit("main", name, branch=name, agent=name, request_id=name)
    reopened = gitstate.Store(store.path).open("r")
    steps = [reopened.head(name).step for name in NAMES]
    assert [(step.name, step.agent, step.branch) for step in steps] == [(name,) * 3 for name in NAMES]
    assert set(reopened.branches()) == {"main", *NAMES}
    assert len(git(run.path, "branch").splitlines()) == len(NAMES) + 1


def test_any_text_names_a_run(store):
    names = ["..", "a/b", "a\0b", "\ud800", ".git", "%41", "-x", "語" * 200, "語" * 199 + "x"]
    for name in names:
        store.create(name, {"name": name})
    assert [store.open(name).head().get("name") for name in store.list()] == sorted(names)
