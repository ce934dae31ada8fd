import json
import re

import pytest

import gitstate
from gitstate._format.tree import _cut
from gitstate._sharing.credentials import credentials_in, masked
from gitstate._sharing.scan import _Scanner
from gitstate._values.redaction import CREDENTIALS, scrub
from support.cli import cli
from support.git import git
from support.sharing import KEY, edit_with_git, every_object, noise, refs, report, step

PROSE = " ".join(f"Sentence {n} is plain." for n in range(2000))
JWT = ".".join(["eyJ" + "hbGciOiJIUzI1NiJ9", "eyJ" + "zdWIiOiIxMjM0NTY3ODkwIn0", "dBjftJeZ4CVPmB92K27uhbUJU1p1r"])
EXAMPLES = {
    "a private key": "-----BEGIN RSA PRIVATE " + "KEY-----\nMIIB",
    "an API key": KEY,
    "an AWS access key": "AKIA" + "A1" * 8,
    "a GitHub token": "ghp_" + "a1" * 18,
    "a GitLab token": "glpat-" + "a1" * 10,
    "a Google API key": "AIza" + "a1b2c" * 7,
    "a Hugging Face token": "hf_" + "a1" * 17,
    "a Groq API key": "gsk_" + "a1" * 26,
    "an xAI API key": "xai-" + "a1" * 40,
    "a Tavily API key": "tvly-dev-" + "a1" * 16,
    "a Perplexity API key": "pplx-" + "a1" * 24,
    "a Replicate token": "r8_" + "a1" * 18,
    "an NVIDIA API key": "nvapi-" + "a1" * 32,
    "a LangSmith API key": "lsv2_pt_" + "a1" * 16 + "_" + "b2" * 5,
    "a Pinecone API key": "pcsk_" + "a1" * 30,
    "a Slack token": "xoxb-" + "12345" * 3,
    "a JSON web token": JWT,
    "a bearer token": "Bearer " + "a1" * 10,
    "a password in a URL": "postgres://app:" + "hunter2@db/x",
}


@pytest.mark.parametrize("kind", CREDENTIALS)
def test_each_kind_of_credential_is_seen_and_masked(kind):
    text = f"use ({EXAMPLES[kind]}) here"
    assert [found for found, _ in credentials_in(text)] == [kind]
    assert "[redacted]" in masked(text) and not any(credentials_in(masked(text)))


def test_a_key_needs_no_space_around_it_in_chinese():
    assert masked(f"密钥是{KEY}请保密") == scrub(f"密钥是{KEY}请保密") == "密钥是[redacted]请保密"


@pytest.mark.parametrize("piece", ["eyJ", "-eyJ", "Bearer ", "://a", "\\", 'data: "text":"\\'])
def test_a_megabyte_of_near_misses_does_not_stall_the_scan(piece):
    text = piece * (1_000_000 // len(piece)) + f" {KEY}"
    assert {found for _, found in credentials_in(text)} == {KEY}


def test_ordinary_text_is_no_credential():
    text = f"task-1234567890123456789012 sk-learn https://a.example:8080/x@y {noise(64)} ://app:[redacted]@db"
    assert not any(credentials_in(text))


@pytest.mark.parametrize(
    ("value", "path"),
    [
        (f"line\n{KEY}", "x"),
        ([{"note": f"line\n{KEY}"}], "x/0/note"),
        ({KEY: 1}, "x/[redacted]"),
        ([*map(str, range(5000)), KEY], "x/5000"),
        ([*map(str, range(5000)), {"large": f"{PROSE} {KEY}"}], "x/5000/large"),
        ({**dict.fromkeys(map(str, range(200))), "k": KEY}, "x/k"),
        ({**dict.fromkeys(map(str, range(200))), "k": f"{PROSE} {KEY}"}, "x/k"),
        (json.dumps(json.dumps({"text": f"line\n{KEY}"})), "x"),
        (KEY.replace("s", "\\u0073", 1), "x"),
        (f"https://a.example/?q=key%3D{KEY}", "x"),
        (f"\ud800 {KEY}", "x"),
        ([KEY.encode()], "x/0"),
        (KEY.encode("utf-16"), "x"),
        ("".join(f"data: {json.dumps({'text': KEY[at : at + 4]})}\n\n" for at in range(0, 40, 4)), "x"),
    ],
    ids=range(14),
)
def test_the_scan_names_the_step_and_path_however_the_key_is_stored(run, value, path):
    leak = step(run, "leak", set={"x": value})
    step(run, "tidy", delete=["x"])
    [secret] = gitstate.find_secrets(run)
    assert (secret.kind, secret.step, secret.commit, secret.part, secret.path) == (
        "an API key",
        "leak",
        leak.id,
        "state",
        path,
    )
    assert KEY[4:] not in repr(secret)


def test_a_credential_cut_in_two_by_the_paging_of_a_prompt(run):
    prompts = (f"{PROSE[:at]} {JWT} {PROSE[at:]}" for at in range(20_000, 40_000, 7))
    prompt = next(prompt for prompt in prompts if not any(JWT in piece for piece in _cut(prompt)))
    step(run, "ask", calls=[{"name": "llm", "request": {"messages": [{"content": prompt}]}}])
    assert JWT.encode() not in every_object(run.path)
    [secret] = gitstate.find_secrets(run)
    assert (secret.step, secret.part, secret.path) == ("ask", "call", "request/messages/0/content")
    assert gitstate.find_secrets(run, without_calls=True) == []


def test_a_credential_is_seen_across_every_page_boundary(run):
    keys = [f"{KEY}{n:04}" for n in range(2500)]
    step(run, calls=[{"name": "llm", "request": " ".join(keys)}])
    history = run._history
    entry = history.commit(history.repository.head("gitstate-calls"))
    assert {hit.text for hit in _Scanner(history).commit(entry)} >= set(keys)


def test_names_records_and_edits_made_with_git_are_scanned(run, tmp_path):
    step(run, f"use {KEY}1")
    run.branch(f"{KEY}2")
    run.set_schema({"description": f"{KEY}3"})
    files = {"state/goal.txt": f"{KEY}4".encode("utf-16"), "notes.md": f"{KEY}5".encode()}
    clone = edit_with_git(run.path, tmp_path / "clone", files)
    git(clone, "commit", "--amend", "--quiet", "--message", f"Edit\n\n{KEY}6")
    git(clone, "push", "--quiet", "origin", "fix")
    found = gitstate.find_secrets(run)
    assert sorted((secret.part, secret.path) for secret in found) == [
        *[("branch", ""), ("commit", ""), ("commit", "notes")],
        *[("run", "schema/description"), ("state", "goal"), ("step", "name")],
    ]
    assert KEY not in repr(found)


def test_push_and_export_stop_at_a_credential_unless_told(run, store, remote, tmp_path):
    step(run, "log in", set={"auth": {"key": KEY}})
    file = tmp_path / "trip.bundle"
    for command in (("push", "trip", remote), ("export", "trip", file)):
        refused = cli(store, *command, "--json", status=1)
        assert "'auth/key' in the state of step 'log in'" in refused.err and "--allow-secrets" in refused.err
        assert refused.json["error"]["code"] == "secret_found" and KEY not in refused.out + refused.err
    assert not file.exists() and not every_object(remote)
    cli(store, "export", "trip", file, "--allow-secrets")
    cli(store, "push", "trip", remote, "--allow-secrets")

    head = step(run, append={"notes": f"still {KEY}"})
    gitstate.push(run, remote)  # the remote has that one already
    step(run, calls=[{"name": "login", "response": KEY + "new"}])
    with pytest.raises(gitstate.SecretFound, match="--without-calls"):
        gitstate.push(run, remote)
    assert refs(remote) == {"trip/main": head.id}
    gitstate.push(run, remote, without_calls=True)
    assert f"{KEY}new".encode() not in every_object(remote)


@pytest.mark.parametrize("way", ["argument", "file"])
def test_redacted_runs_hold_no_secret_and_still_replay(tmp_path, model, way):
    @gitstate.step
    def look_up(ctx, who):
        page = ctx.call("fetch", lambda key: f"{key} belongs to {who}", KEY)
        ctx.set("outputs/page", ctx.llm(f"Key {KEY}. {page}").text)
        return page

    @gitstate.workflow()
    def lookup(flow):
        flow.run(look_up.bind("ID-4711"))

    if way == "file":
        (tmp_path / "runs").mkdir()
        (tmp_path / "runs/redact.txt").write_text("credentials\npattern: ID-\\d+\n")
    store = gitstate.Store(tmp_path / "runs", redact=[KEY, re.compile(r"ID-\d+")] if way == "argument" else [])
    model.script(f"I saw {KEY}")
    run = lookup.start(store, "r", {"goal": "ID-4711"})
    assert KEY in model.prompts[0] and run.head().get("outputs/page") == "I saw [redacted]"
    assert not re.search(rb"ID-4711|" + KEY.encode(), every_object(run.path))
    assert lookup.replay(store, "r").calls == 2 and len(model.requests) == 1
    assert (store.path / ".gitignore").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_line_reads_redact_txt_as_people_save_it(store, monkeypatch, encoding):
    store.path.mkdir()
    rules = "text: Baker: Street \r\n\r\n# a comment\r\nenv: DB_PASS\r\nenv: NOT_SET_ANYWHERE\r\n"
    (store.path / "redact.txt").write_bytes(rules.encode(encoding))
    monkeypatch.setenv("DB_PASS", "hunter2")
    cli(store, "init", "r", "--state", "-", input='{"goal": "hunter2 at Baker: Street."}')
    assert store.open("r").head().get("goal") == "[redacted] at [redacted]."


@pytest.mark.parametrize("line", ["hunter2", "text:", "pattern: (hunter2", "pattern: (hunter2)*"])
def test_a_bad_line_in_redact_txt_stops_the_store_and_is_not_quoted(tmp_path, line):
    (tmp_path / "redact.txt").write_text(f"credentials\n{line}\n")
    with pytest.raises(gitstate.InvalidArgument, match=r"Line 2 of .*redact\.txt") as raised:
        gitstate.Store(tmp_path)
    assert "hunter2" not in str(raised.value).replace(str(tmp_path), "")


def test_a_key_in_a_header_or_an_error_is_in_no_object(store, model, monkeypatch):
    @gitstate.step
    def fail(ctx):
        ctx.llm("Hello")
        raise OSError(f"GET https://a.example/?api_key=plain0value refused {KEY}")

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(OSError):
        gitstate.workflow()(lambda flow: flow.run(fail)).start(store, "r")
    assert not re.search(b"plain0value|" + KEY.encode(), every_object(store.open("r").path))
    assert gitstate.find_secrets(report.start(store, "sound", {"goal": "bees"})) == []


RANDOM = "9f8Kq2LmZx41bTr7Vw03YcHn56Pd"


@pytest.mark.parametrize(
    "value",
    [
        {"api_key": RANDOM},
        {"Ocp-Apim-Subscription-Key": RANDOM, "long": PROSE, "again": RANDOM},
        [{"clientSecret": RANDOM}],
        f"export SERVICE_TOKEN={RANDOM}",
        json.dumps({"arguments": json.dumps({"password": RANDOM})}),
    ],
)
def test_a_random_value_under_a_secrets_name_is_found_and_cleaned(store, run, value):
    step(run, set={"config": value})
    [found] = gitstate.find_secrets(run)
    assert "secret's name" in found.kind and found.path.startswith("config") and RANDOM[:4] not in found.preview
    copy = gitstate.clean_copy(store, "trip", "clean", credentials=True)
    assert RANDOM.encode() not in every_object(copy.path)


def test_ids_and_placeholders_are_not_credentials(run):
    ids = dict.fromkeys(("idempotency_key", "prompt_cache_key", "nextPageToken", "id", "key"), RANDOM)
    step(run, set={**ids, "api_key": "your-own-api-key-goes-here", "code": "token = tokenizer.decode_next_token_v2"})
    assert gitstate.find_secrets(run) == []
