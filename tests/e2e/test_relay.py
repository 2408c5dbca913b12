"""Both ends see what a direct connection would show, on every path."""
import contextlib
import random
import select
import signal
import socket
import statistics
import time

import pytest

from harness import (PATIENCE, eventually, fill, in_background, payload, read_exactly, read_to_end,
                     reset, round_trip, send_and_finish, stopped, unacknowledged)

pytestmark = [pytest.mark.every_path, pytest.mark.also_fast]
MIB = 1 << 20


def either_way(client, server, sender):
    return (client, server) if sender == "client" else (server, client)


def test_messages_of_every_size_arrive_intact(lab):
    proxy, client, server = lab.relay()
    sizes = [1, 96, 4095, 8192, 16383, 16384, 16385, 24000, 65536, 65537, 300000, 1, 2, 3, 4, 5, 6]
    for size in sizes:
        for sender, receiver in [(client, server), (server, client)]:
            data = payload(size, size)
            sending = in_background(sender.sendall, data)
            assert read_exactly(receiver, size) == data
            sending.result()
    client.close()
    assert read_to_end(server) == (b"", "fin")
    server.close()
    assert proxy.endings() == {"client_closed": 1}
    assert sum(proxy.bytes_by_path().values()) == 2 * (proxy.warm_up_bytes + sum(sizes))


def send_in_random_pieces(peer, data, seed):
    choose = random.Random(seed)
    start = 0
    while start < len(data):
        size = choose.choice([1, 10, 100, 1000, 10000, 100000])
        for _ in range(choose.randrange(1, 20)):
            peer.sendall(data[start:start + size])
            start += size
    peer.shutdown(socket.SHUT_WR)


def test_many_streams_at_once_in_both_directions(lab):
    backend = lab.backend()
    proxy = lab.start([backend], workers=2)
    transfers = []
    # Loopback copies a zero-copy send into whole pages. A small buffer's window can then fall below
    # one segment, and the stream moves only with each window probe.
    small = None if lab.settings.get("zero_copy") == "send_zc" else 16384
    for index in range(8):
        ends = lab.session(proxy, backend, receive_buffer=small if index % 4 == 0 else None)
        for seed, (sender, receiver) in enumerate([ends, ends[::-1]], 2 * index):
            data = payload(2 * MIB, seed)
            in_background(send_in_random_pieces, sender, data, seed)
            transfers.append((data, in_background(read_to_end, receiver)))
    for data, reading in transfers:
        assert reading.result(3 * PATIENCE) == (data, "fin")


@pytest.mark.parametrize("sender", ["client", "backend"])
def test_half_close_leaves_the_other_direction_open(lab, sender):
    proxy, client, server = lab.relay()
    first, second = either_way(client, server, sender)
    request, reply = payload(MIB, 1), payload(12 * MIB, 2)
    in_background(send_and_finish, first, request)
    assert read_to_end(second) == (request, "fin")

    sent = fill(second, reply)
    assert sent < len(reply)
    proxy.assert_no_spin()
    in_background(send_and_finish, second, reply[sent:])
    assert read_to_end(first) == (reply, "fin")
    assert proxy.endings() == {f"{sender}_closed": 1}


@pytest.mark.never_fast
def test_half_close_before_the_backend_is_connected(lab):
    backend = lab.backend()
    backend.close()
    proxy = lab.start([backend], pool="retries = 100;")
    client = lab.connect(proxy.port)
    send_and_finish(client, b"request")
    eventually(lambda: proxy.backends()[0]["connect_failures"])

    server = lab.keep(lab.backend(port=backend.port).accept())
    assert read_to_end(server) == (b"request", "fin")
    send_and_finish(server, b"reply")
    assert read_to_end(client) == (b"reply", "fin")


@pytest.mark.never_fast  # where the proxy takes no bytes that the reader has no room for
def test_reply_arrives_whole_when_the_backend_closes_and_the_client_keeps_sending(lab):
    proxy, client, server = lab.relay(receive_buffer=4096)
    reply = payload(100000)
    send_and_finish(server, reply)
    eventually(lambda: unacknowledged(server) == 0)
    server.close()

    received = b""
    while len(received) < len(reply):
        with contextlib.suppress(BrokenPipeError):
            client.sendall(bytes(50000))
        chunk = client.recv(2048)
        assert chunk
        received += chunk
    assert received == reply
    assert read_to_end(client) == (b"", "fin")
    assert proxy.endings() == {"backend_reset": 1}


@pytest.mark.parametrize("sender", ["client", "backend"])
@pytest.mark.parametrize("size", [0, 5, 100000])
def test_reset_follows_the_bytes_already_received(lab, sender, size):
    """On the fast path, only the reader can receive them."""
    proxy, client, server = lab.relay(receive_buffer=1 << 20 if lab.fast_path else 4096)
    round_trip(client, server)
    first, second = either_way(client, server, sender)
    data = payload(size)
    first.sendall(data)
    eventually(lambda: unacknowledged(first) == 0)
    reset(first)
    assert read_to_end(second) == (data, "reset")
    assert proxy.endings() == {f"{sender}_reset": 1}


def warm_up(client, server):
    """Long enough for the ring engine to turn to multishot receives."""
    for _ in range(5):
        round_trip(client, server)


def test_bytes_and_reset_found_together(lab):
    """Whatever request is waiting by then, or is about to be made."""
    backend = lab.backend()
    proxy = lab.start([backend])
    for earlier in [[1] * count for count in range(6)] + [[1] * 3 + [2000] * 2, [5000]]:
        for size in [1, 1000]:
            client, server = lab.session(proxy, backend)
            for each in earlier:
                server.sendall(bytes(each))
                read_exactly(client, each)
            with stopped(proxy):
                server.sendall(bytes(size))
                server.send(b"!", socket.MSG_OOB)  # a read stops here, and another must follow
                server.sendall(b"last words")
                reset(server)
            assert read_to_end(client) == (bytes(size) + b"last words", "reset")


@pytest.mark.never_fast
def test_backend_that_speaks_and_resets_at_once(lab):
    proxy = lab.start([lab.backend().serve(lambda peer: peer.sendall(b"go away") or reset(peer))])
    for _ in range(100):
        answer = lab.fetch(proxy.port)
        assert answer in [(b"go away", "reset"), (b"", "reset")]  # the latter before connect() ends
    assert sum(proxy.bytes_by_path().values()) == 700


def test_reset_taken_by_a_write_is_not_mistaken_for_a_fin(lab):
    proxy, client, server = lab.relay()
    for turn in range(10):
        (warm_up if turn % 2 else round_trip)(client, server)
        with stopped(proxy):
            client.sendall(bytes(40000))
            server.sendall(b"cut sho")
            reset(server)
        assert read_to_end(client) == (b"cut sho", "reset")
        client, server = lab.session(proxy, lab.main_backend)


def test_reset_while_the_other_direction_is_backed_up(lab):
    proxy, client, server = lab.relay()
    fill(client, bytes(64 * MIB))
    server.sendall(b"enough")
    eventually(lambda: unacknowledged(server) == 0)
    reset(server)
    assert read_to_end(client) == (b"enough", "reset")


def test_reset_after_a_half_close_is_passed_on(lab):
    proxy, client, server = lab.relay()
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(server) == (b"", "fin")
    reset(client)
    poller = select.poll()
    poller.register(server, select.POLLERR)
    assert poller.poll(PATIENCE * 1000)
    assert proxy.endings() == {"client_reset": 1}


def test_killed_proxy_never_looks_like_a_whole_stream(lab):
    proxy, client, server = lab.relay()
    round_trip(client, server)
    proxy.signal(signal.SIGKILL)
    proxy.wait()
    for peer in [client, server]:
        with pytest.raises(ConnectionResetError):
            if lab.fast_path:  # there, a peer learns of it when it next sends
                peer.sendall(b"x")
            peer.recv(1)


def test_server_speaks_first_and_small_writes_are_not_delayed(lab):
    backend = lab.backend()
    proxy = lab.start([backend])
    greetings, exchanges = [], []
    for _ in range(9):
        start = time.monotonic()
        client, server = lab.session(proxy, backend)
        server.sendall(b"220")
        assert read_exactly(client, 3) == b"220"
        greetings.append(time.monotonic() - start)
    for _ in range(30):
        start = time.monotonic()
        for sender, receiver in [(client, server), (server, client)]:
            for byte in [b"a", b"b"]:
                sender.sendall(byte)
                assert read_exactly(receiver, 1) == byte
        exchanges.append(time.monotonic() - start)
    # A delayed acknowledgement takes 40 ms at least, every time.
    assert statistics.median(greetings) < 0.035 and statistics.median(exchanges) < 0.035


@pytest.mark.parametrize("size", [3, 40000])
def test_urgent_byte_is_left_out_and_stalls_nothing(lab, size):
    proxy, client, server = lab.relay()
    warm_up(client, server)
    before, after = payload(size, 1), payload(size, 2)
    client.sendall(before)
    client.send(b"!", socket.MSG_OOB)
    assert read_exactly(server, size) == before
    proxy.assert_no_spin()
    client.sendall(after)
    assert read_exactly(server, size) == after

    with stopped(proxy):
        client.sendall(before[:10000])
        client.send(b"!", socket.MSG_OOB)
        send_and_finish(client, after[:10000])
    assert read_to_end(server) == (before[:10000] + after[:10000], "fin")


def test_urgent_byte_before_a_reset(lab):
    proxy, client, server = lab.relay()
    warm_up(client, server)
    with stopped(proxy):
        client.send(b"!", socket.MSG_OOB)
        client.sendall(b"tail")
        reset(client)
    assert read_to_end(server) == (b"tail", "reset")


def test_stalled_readers_hold_nothing_shared_and_lose_nothing(lab):
    backend = lab.backend()
    proxy = lab.start([backend])
    data = payload(16 * MIB)
    stalled = [lab.session(proxy, backend) for _ in range(40)]
    for _, server in stalled:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
    amounts = [future.result() for future in
               [in_background(fill, server, data) for _, server in stalled]]
    assert max(amounts) < len(data)
    eventually(lambda: proxy.per_worker("pipes_lent") == proxy.per_worker("buffers_lent") == [0])

    client, server = lab.session(proxy, backend)
    round_trip(client, server)
    in_background(send_and_finish, server, data)
    assert read_to_end(client) == (data, "fin")
    for (client, server), amount in zip(stalled, amounts):
        server.shutdown(socket.SHUT_WR)
        assert read_to_end(client) == (data[:amount], "fin")


@pytest.mark.never_fast
def test_more_ready_sessions_than_buffers(lab):
    backend = lab.backend()
    proxy = lab.start([backend])
    sessions = [lab.session(proxy, backend) for _ in range(400)]
    round_trip(*sessions[-1])
    with stopped(proxy):
        for index, (client, server) in enumerate(sessions):
            client.sendall(payload(500, index))
            server.sendall(payload(500, -index - 1000))
    for index, (client, server) in enumerate(sessions):
        assert read_exactly(server, 500) == payload(500, index)
        assert read_exactly(client, 500) == payload(500, -index - 1000)
