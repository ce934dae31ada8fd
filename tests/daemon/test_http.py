"""The API as a program in another language meets it."""

import json
import socket
import threading

import pytest

from gitstate._client.wire import MAX_BODY_BYTES


@pytest.fixture
def url(http, name):
    assert http.post("/v1/runs", json={"name": name, "state": {"n": 0}}).status_code == 201
    return f"/v1/runs/{name}"


def refusal(response):
    assert response.json().keys() == {"code", "message", "hint", "details"}
    return response.status_code, response.json()["code"]


def commit(http, url, **fields):
    return http.post(f"{url}/commit", json={"base": "main", "step": "s", **fields})


def test_only_a_full_hash_is_cached_for_ever(http, url):
    id = http.get(f"{url}/branches").json()["main"]
    for part in ("", "/state", "/state?path=n", "/rules"):
        by_hash = http.get(f"{url}/snapshots/{id}{part}")
        assert "immutable" in by_hash.headers["cache-control"]
        again = http.get(f"{url}/snapshots/{id}{part}", headers={"if-none-match": by_hash.headers["etag"]})
        assert (again.status_code, again.content) == (304, b"")
    hash_like = "a" * 40
    http.post(f"{url}/branches", json={"name": hash_like})
    for revision in ("main", "v1", "start", id[:12], hash_like):
        assert http.get(f"{url}/snapshots/{revision}").headers["cache-control"] == "private, no-cache"
    commit(http, url, set={"n": 1})
    moved = http.get(f"{url}/snapshots/main/state?path=n", headers={"if-none-match": f'"{id}"'})
    assert (moved.status_code, moved.json()) == (200, 1)
    assert http.get(f"{url}/snapshots/{id}/state?path=x").headers["cache-control"] == "no-store"


def test_a_stale_base_and_a_conflict_are_409s_with_data(http, url):
    head = commit(http, url, delete=["n"]).json()
    stale = commit(http, url, base="v1")
    assert refusal(stale) == (409, "stale_snapshot")
    assert stale.json()["details"] == {"branch": "main", "base": head["parents"][0], "head": head["id"]}
    commit(http, url, base="v1", branch="side", set={"n": {"$bytes": "AAE="}})
    conflict = http.post(f"{url}/merge", json={"branches": ["side"]})
    assert refusal(conflict) == (409, "merge_conflict")
    [found] = conflict.json()["details"]["conflicts"]
    assert (found["base"], found["branches"], found["values"]) == (0, ["main", "side"], {"side": {"$bytes": "AAE="}})
    merged = http.post(f"{url}/merge", json={"branches": ["side"], "resolutions": [{"path": "n"}]}).json()
    assert http.get(f"{url}/diff", params={"old": "v1", "new": merged["id"]}).json() == [
        {"op": "remove", "path": "n", "old": 0}
    ]


def test_pages_of_the_log_do_not_shift(http, url):
    for _ in range(4):
        commit(http, url)
    first = http.get(f"{url}/log?limit=3").json()
    commit(http, url)
    second = http.get(f"{url}/log", params={"limit": 3, "cursor": first["cursor"]}).json()
    assert [snapshot["number"] for snapshot in first["snapshots"] + second["snapshots"]] == [5, 4, 3, 2, 1]
    assert second["cursor"] is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_is_json_however_it_was_saved_or_labelled(http, url, encoding):
    body = '{"base": "main",\r\n "step": "é"}\r\n'.encode(encoding)
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert http.post(f"{url}/commit", content=body, headers=form).json()["step"]["name"] == "é"


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "empty"),
        (b"null", 400, "not valid"),
        (b"[]", 400, "not valid"),
        (b"{'base': 1}", 400, "line 1, column 2"),
        (b'{"base": "main", "base": "v1"}', 400, "Duplicate key"),
        (b'{"base": "main", "step": "s", "sett": {}}', 400, "body.sett"),
        (b'{"base": "main", "step": "s", "set": {"a": {"$bytes": 1}}}', 400, "$bytes"),
        (b'{"base": "main", "step": "s", "state": {"a": %s}}' % (b"[" * 500 + b"]" * 500), 422, "nested more than 100"),
        (b"[" * 1_000_000, 400, "nested more than 100"),
        (b'{"base": "main", "step": "s", "calls": [{"model": "m", "temperature": 1}]}', 422, "temperature 1"),
    ],
    ids=range(10),
)
def test_a_bad_body_is_refused_with_its_cause(http, url, body, status, cause):
    response = http.post(f"{url}/commit", content=body)
    assert refusal(response)[0] == status and cause in response.json()["message"]
    assert http.get(f"{url}/branches/main").json()["number"] == 1


def test_an_oversized_body_is_refused_before_it_is_sent(daemon, url):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(daemon.socket)
        client.sendall(
            f"POST {url}/commit HTTP/1.1\r\nHost: x\r\nContent-Length: {MAX_BODY_BYTES + 1}\r\n\r\n".encode()
        )
        client.settimeout(10)
        assert client.recv(4096).startswith(b"HTTP/1.1 413")


def test_an_oversized_body_of_unstated_length_is_refused(http, url):
    response = http.post(f"{url}/commit", content=(b" " * (1 << 20) for _ in range(97)))
    assert refusal(response) == (413, "invalid_state")


def test_unknown_routes_and_bad_urls_get_the_same_error_body(http, url):
    assert refusal(http.get("/v1/nothing")) == (404, "invalid_argument")
    assert refusal(http.delete(url)) == (405, "invalid_argument")
    assert refusal(http.get("/v1/runs/..%2F..%2Fetc")) == (404, "run_not_found")
    for bad in ("/v1/runs/%FF", f"{url}/diff?old=%FF&new=main", f"{url}/log?limit=0", f"{url}/watch?after=v1"):
        assert refusal(http.get(bad)) == (400, "invalid_argument")


def test_a_repeated_create_or_branch_succeeds_for_its_sender_alone(http, url, name):
    for route, body in (("/v1/runs", {"name": name + "x"}), (f"{url}/branches", {"name": "side"})):
        first = http.post(route, json={**body, "request_id": "mine"})
        commit(http, url)
        again = http.post(route, json={**body, "request_id": "mine"})
        assert (again.status_code, again.json()) == (201, first.json())
        for other in ({"request_id": "theirs"}, {}):
            assert http.post(route, json=body | other).status_code == 409


def test_a_repeated_change_of_settings_commits_once(http, url):
    for route, body in (("rules", {"rules": {"n": "sum"}}), ("schema", {"schema": {"type": "object"}})):
        assert len({http.post(f"{url}/{route}", json={**body, "request_id": route}).json()["id"] for _ in "ab"}) == 1


def test_a_locked_run_stalls_no_other_request(http, url, direct, name):
    direct.create(name + "free")
    answers = []
    writers = [threading.Thread(target=lambda: answers.append(commit(http, url).status_code)) for _ in range(8)]
    with direct.open(name)._history.repository.exclusive():
        for writer in writers:
            writer.start()
        for _ in range(10):
            assert commit(http, url + "free").status_code == http.get(f"{url}/log").status_code == 200
        assert answers == []
    for writer in writers:
        writer.join()
    assert answers == [200] * 8


def test_every_route_is_described_and_in_the_manual(http, request):
    manual = (request.config.rootpath / "docs/http-api.md").read_text()
    document = http.get("/openapi.json").json()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            assert operation["description"] and "4XX" in operation["responses"]
            assert f"`{method.upper()} {path.replace('/v1/runs/{run}/', '…/')}`" in manual
    assert "HTTPValidationError" not in json.dumps(document)
