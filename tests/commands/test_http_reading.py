"""The proxy's server, given requests byte by byte as clients of all kinds write them."""

import json
import socket
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitstate._commands.server import Server


@pytest.fixture(scope="module")
def ask():
    """Gives all that an echoing server answers, and fails if one of its threads did."""
    server, failures = Server(lambda exchange: exchange.send(200, {}, b"<%s>" % exchange.content)), []
    server.handle_error = lambda *_: failures.append(True)

    def ask(*requests, path=b"/x"):
        with socket.create_connection(server.server_address, timeout=60) as client:
            client.sendall(b"".join(b"POST %s%s HTTP/1.1\r\n%s" % (server.prefix.encode(), path, r) for r in requests))
            client.shutdown(socket.SHUT_WR)
            answer = b"".join(iter(lambda: client.recv(65536), b""))
        assert not failures
        return answer

    yield ask
    server.close()


@given(st.lists(st.binary(min_size=1, max_size=20), max_size=4), st.sampled_from([b"", b";a=b"]), st.booleans())
def test_a_body_arrives_whole_however_it_is_framed(ask, pieces, extension, has_trailer):
    body = b"".join(pieces)
    chunks = b"".join(b"%X%s\r\n%s\r\n" % (len(piece), extension, piece) for piece in pieces)
    chunked = b"Transfer-Encoding: Chunked\r\n\r\n%s0\r\n%s\r\n" % (chunks, b"a: b\r\n" * has_trailer)
    answer = ask(chunked, b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    assert answer == b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n<%s>" % (len(body) + 2, body) * 2


_PIECES = [b"content-length: ", b"transfer-encoding: chunked", b"\r\n", b"\r\n\r\n", b"\n", b"-", b"0", b"3", b"9" * 30]


@given(st.lists(st.sampled_from([*_PIECES, b"\xff", b" ", b";", b"abc"]), max_size=12).map(b"".join))
def test_any_request_gets_an_answer(ask, request_bytes):
    assert ask(request_bytes)[:12] in (b"HTTP/1.1 200", b"HTTP/1.1 400", b"HTTP/1.1 413")


@pytest.mark.parametrize("chunks", [b"2\r\nabc\r\n0\r\n\r\n", b"4\r\nabc", b"3\r\nabc\r\n"])
def test_a_chunked_body_is_never_passed_on_in_part(ask, chunks):
    assert ask(b"transfer-encoding: chunked\r\n\r\n" + chunks).startswith(b"HTTP/1.1 400")


_PATHS = "/0 /0/v1/chat/completions /0/v1/responses /2/v1/messages /3/v1beta/models/m:generateContent /9 / /tools/begin"
_PATHS += " /tools/end /adapters"
_ENDINGS = ["", "", "", "?alt=sse", "?key=%ff&=", "//[", "/..", "/%00", "/\xe9", "#a", "/" + "a" * 300]
_HEADERS = ["", "content-encoding: gzip", "gitstate-parent: 1", "authorization: \xff", "content-type: ;boundary=", "a:"]
_KEYS = "model messages input contents role content tool_calls tool_call_id function name arguments id result error "
_KEYS += "python parent via tools temperature stream previous_response_id unfit notice bypass internal type $bytes"
_LEAVES = [None, True, 0, -1, 1e400, 10**30, "", "a", "user", "assistant", "tool", "mcp", "a/b\n", "\ud800", "\0"]
_objects = lambda inner: st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=5)  # noqa: E731
_values = st.recursive(st.sampled_from(_LEAVES), lambda inner: st.lists(inner, max_size=3) | _objects(inner))
_bodies = _objects(_values).map(lambda value: json.dumps(value).encode()) | st.sampled_from([b"", b"{", b"\xff", b"[]"])
_requests = st.tuples(
    st.sampled_from(["POST", "POST", "POST", "GET", "DELETE"]),
    *map(st.sampled_from, (_PATHS.split(), _ENDINGS, _HEADERS)),
    _bodies,
)


def test_the_proxy_answers_any_request_and_its_run_stays_sound(recording, replaying, forking, model, store, capfd):
    model.respond = lambda body: "Hello."
    sent = []

    def send(client, method, path, ending, header, body):
        url = urlsplit(client.execution.recorder_url)
        head = [f"{method} {url.path}{path}{ending} HTTP/1.1", "connection: close", f"content-length: {len(body)}"]
        with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
            connection.sendall("\r\n".join([*head, *filter(None, [header]), "", ""]).encode("latin-1") + body)
            assert b"".join(iter(lambda: connection.recv(65536), b"")).startswith(b"HTTP/1.1 ")

    @given(_requests)
    def record(request):
        sent.append(request)
        send(client, *request)

    with recording() as client:
        record()
    assert client.outcome.incomplete is None and store.open("r").verify().ok
    for execution in (replaying, lambda: forking("v2", run_tools=["all"], fresh=True)):
        with execution() as client:
            for request in sent:
                send(client, *request)
    assert "gitstate/_commands" not in capfd.readouterr().err  # where a thread's traceback would be
