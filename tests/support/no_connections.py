"""A guard for tests whose input names servers that are not their own."""

import socket

import pytest


@pytest.fixture
def no_connections(monkeypatch):
    """Fails a test that tries any (host, port) but those that it adds to the yielded set."""
    allowed, tried = set(), []
    connect, look_up = socket.socket.connect, socket.getaddrinfo

    def check(address):
        if address[:2] not in allowed:
            tried.append(address)
            raise ConnectionRefusedError(f"a test may not contact {address}")

    monkeypatch.setattr(socket.socket, "connect", lambda self, to: check(to) or connect(self, to))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *at, **how: check(at) or look_up(*at, **how))
    yield allowed
    assert not tried
