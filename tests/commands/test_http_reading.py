"""The proxy's server, given requests byte by byte as clients of all kinds write them."""

import socket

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
