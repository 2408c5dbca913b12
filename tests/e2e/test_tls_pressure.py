"""TLS under a memory limit of 32 MiB, which the kernel enforces by killing the process."""
import contextlib
import socket

import pytest

from harness import PATIENCE, eventually, fill, in_background, payload, read_to_end, round_trip
from scarcity import MIB
from tls_peers import Secured, Site
from wire import extension, vector

pytestmark = [pytest.mark.every_engine, pytest.mark.plain_build]


def first_flight(site):
    client = Secured(None, site.client_context(), "a.test")
    client.step()
    return client.outgoing.read()


def retried_hello():
    """A ClientHello without a key share, and the header of a second one that claims 128 KiB."""
    extensions = b"".join([extension(43, vector(1, b"\3\4")), extension(10, vector(2, b"\0\x1d")),
                           extension(13, vector(2, b"\4\3")), extension(51, vector(2, b""))])
    body = b"\3\3" + bytes(32) + b"\0" + vector(2, b"\x13\x01") + b"\1\0" + vector(2, extensions)
    return b"".join(b"\x16\3\3" + vector(2, message)
                    for message in [b"\1" + vector(3, body), b"\1\2\0\0x"])


@pytest.mark.parametrize("is_retried", [False, True])
def test_stalled_handshakes_make_room_and_fit(cgroup, lab, is_retried):
    site, backend = Site(lab), lab.backend()
    proxy = lab.start([backend], prefix=cgroup("memory", 32 * MIB),
                      **site.settings("terminate", 'preread_timeout = "1m";'))
    open_session = site.session(proxy, backend, "terminate")
    stall = retried_hello() if is_retried else first_flight(site) + b"\x17\3\3\x40\0" + bytes(9000)
    for _ in range(900):
        lab.connect(proxy.port).sendall(stall)
    round_trip(*site.session(proxy, backend, "terminate"))
    round_trip(*open_session)
    status = proxy.status()
    assert {reason for reason, count in status["endings"].items() if count} == {
        "tls_failed" if is_retried else "preread_evicted"}
    assert proxy.resident() < 32 * MIB


def test_readers_that_stall_lose_nothing(cgroup, lab):
    site, backend, data = Site(lab), lab.backend(), payload(MIB)
    proxy = lab.start([backend], prefix=cgroup("memory", 32 * MIB), **site.settings("terminate"))
    sessions = [site.session(proxy, backend, "terminate", receive_buffer=4096) for _ in range(100)]
    for _, server in sessions:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
    fillings = [in_background(fill, server, data) for _, server in sessions]
    amounts = [filling.result(PATIENCE) for filling in fillings]
    status = proxy.status()
    assert status["memory_reserved"] <= status["memory_budget"]
    for (client, server), amount in zip(sessions, amounts):
        with contextlib.closing(client):
            server.shutdown(socket.SHUT_WR)
            assert read_to_end(client) == (data[:amount], "fin")
            client.shutdown(socket.SHUT_WR)
    assert proxy.endings() == {"backend_closed": len(sessions)}
    eventually(lambda: proxy.status()["memory_reserved"] == 0)
