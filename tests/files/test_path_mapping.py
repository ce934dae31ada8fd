import json
import shlex
from urllib.parse import quote

from hypothesis import assume, given
from hypothesis import strategies as st

from gitstate._files.paths import mirrored

PREFIX = "/tmp/gitstate-scratch-ab12"
names = st.lists(
    st.text("ab1 é中😀.-_+(&$", min_size=1, max_size=4).filter(lambda name: name.strip(".")), min_size=1, max_size=3
)
before = st.sampled_from(["", "cd ", "x\n", "\t", "a=", ">", "file://", "(", " -I", "é ", "a:", "\x1b[0m", "`", "1,"])
after = st.sampled_from(["", "/a.py", " && ls", "\n", ")", ". ", ":12", ";"])
spellings = st.sampled_from([str, json.dumps, lambda text: json.dumps(json.dumps(text)), repr, quote])


@given(names, st.sampled_from(["/", "//", "/./"]), before, after, spellings)
def test_a_path_leads_to_the_copy_however_it_is_spelt(names, slash, before, after, spelt):
    assume((before, spelt) != (" -I", quote))  # no URL holds a compiler's option
    paths, written = mirrored(PREFIX, ["/".join(["/home", *names])]), slash.join(["/home", *names])
    mapped = paths.inward.text(text := spelt(before + written + after))
    assert mapped == spelt(before + PREFIX + written + after) and paths.outward.text(mapped) == text


@given(names)
def test_a_path_that_a_shell_reads_leads_to_the_copy(names):
    folder = "/".join(["/home", *names])
    for word in (shlex.quote(folder), "/".join(map(shlex.quote, names)).join(["/home/", "/"]) + "."):
        assert (
            shlex.split(mirrored(PREFIX, [folder]).inward.text(f"cd {word}"))[1].removesuffix("/.") == PREFIX + folder
        )


@given(names, st.lists(st.sampled_from(["/home", "/", "\\", "a", "b", " ", '"', "%2F", "~", "$HOME", "."]), max_size=9))
def test_mapping_there_and_back_changes_no_text(names, pieces):
    folder = "/".join(["/home", *names])
    paths, text = mirrored(PREFIX, [folder, "/home/a"]), "".join(pieces).replace("b", folder)
    assert paths.outward.text(paths.inward.text(text)) == text
