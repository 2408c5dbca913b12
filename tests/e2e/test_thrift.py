"""The packets, wake-ups and memory that are saved, and that nobody waits for the saving."""
import itertools
import socket
import statistics
import struct
import time

import pytest

from harness import (PATIENCE, eventually, frozen, inner_end, read_exactly, read_to_end, reset,
                     round_trip, send_and_finish, unacknowledged)
from scarcity import MIB, Transfer, carry

pytestmark = pytest.mark.every_engine


def packets_received(peer):
    info, segs_in = peer.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 256), 140
    return struct.unpack_from("I", info, segs_in)[0]


def worker_held_up(proxy):
    return frozen(proxy.per_worker("thread")[0])


def test_a_waiting_request_completes_the_handshake(lab):
    backend = lab.backend()
    proxy = lab.start([backend])
    with worker_held_up(proxy):
        lab.connect(proxy.port).sendall(b"request")
    server = lab.keep(backend.accept())
    assert read_exactly(server, 7) == b"request"
    assert packets_received(server) == 2


def test_a_server_with_nagle_is_not_stalled_after_that(lab):
    backend = lab.backend()
    proxy = lab.start([backend])
    times = []
    for _ in range(9):
        with worker_held_up(proxy):
            client = lab.connect(proxy.port)
            client.sendall(b"?")
        server = lab.keep(backend.accept())
        server.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, 0)
        assert read_exactly(server, 1) == b"?"
        proxy.command("sessions")  # once the worker has answered, it is past that turn
        start = time.monotonic()
        server.sendall(b"a")
        server.sendall(b"b")
        assert read_exactly(client, 2) == b"ab"
        times.append(time.monotonic() - start)
    assert statistics.median(times) < 0.035  # a delayed acknowledgement takes 40 ms at least


def test_the_last_bytes_carry_the_fin(lab):
    proxy, client, server = lab.relay()
    round_trip(client, server)
    with worker_held_up(proxy):
        before = packets_received(client)
        send_and_finish(server, b"reply")
    assert read_to_end(client) == (b"reply", "fin")
    assert packets_received(client) == before + 1


def test_no_byte_of_a_long_fast_reply_waits_for_more(lab):
    def is_held_back():
        return inner.getsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT) > 1
    proxy, client, server = lab.relay()
    reply = Transfer(server, client, 300 * MIB)
    with inner_end(proxy, server) as inner:
        assert carry([reply], 6 * PATIENCE, until=is_held_back)
    assert reply.received == reply.size


def test_a_small_message_overtakes_the_bulk_that_was_ready_before_it(lab):
    def arrival(peer):
        (_, _, stamp), = peer.recvmsg(1, 64)[1]
        return struct.unpack("qq", stamp)
    backend, so_timestampns = lab.backend(), 35
    proxy = lab.start([backend])
    light, *heavy = sessions = [lab.session(proxy, backend) for _ in range(9)]
    for client, _ in sessions:
        client.setsockopt(socket.SOL_SOCKET, so_timestampns, 1)
    for client, server in heavy:
        server.sendall(bytes(20000))
        read_exactly(client, 20000)
    with worker_held_up(proxy):
        for _, server in heavy:
            server.sendall(bytes(20000))
        light[1].sendall(b"!")
        eventually(lambda: not any(unacknowledged(server) for _, server in sessions))
    assert arrival(light[0]) < min(arrival(client) for client, _ in heavy)


@pytest.mark.plain_build
def test_memory_falls_back_after_a_burst(lab):
    backend = lab.backend()
    proxy = lab.start([backend])
    at_rest = proxy.resident()
    sessions = [lab.session(proxy, backend) for _ in range(6000)]
    grown = proxy.resident() - at_rest
    assert MIB < grown < 544 * len(sessions)
    for end in itertools.chain(*sessions[:-1]):  # the last one keeps the top of the heap in use
        reset(end)
    eventually(lambda: proxy.resident() - at_rest < grown / 4)
