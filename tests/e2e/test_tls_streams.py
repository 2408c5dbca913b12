"""Bytes and endings through TLS on either leg, in this process and across takeovers."""
import signal
import socket

import pytest

from harness import (PATIENCE, Streams, eventually, fill, gather, in_background, payload,
                     read_exactly, read_to_end, reset, round_trip, send_and_finish, stopped,
                     unacknowledged)
from tls_peers import Cut, Secured, Site

MODES = ["terminate", "originate", "both"]
pytestmark = pytest.mark.every_engine


class Rig:
    """A proxy in that mode. With `is_bridged`, its sessions have been through a takeover."""

    def __init__(self, lab, mode, is_bridged=False, listener="", pool="", **top):
        self.lab, self.mode, self.is_bridged = lab, mode, is_bridged
        self.site, self.backend = Site(lab), lab.backend()
        self.proxy = lab.start([self.backend], **self.site.settings(mode, listener, pool), **top)

    def sessions(self, count, **keywords):
        """Half of them in TLS 1.2."""
        sessions = [self.site.session(self.proxy, self.backend, self.mode,
                                      ["1.3", "1.2"][number % 2], **keywords)
                    for number in range(count)]
        for ends in sessions:
            round_trip(*ends)
        if self.is_bridged:
            self.take_over()
        return sessions

    def take_over(self):
        self.old, self.proxy = self.proxy, self.lab.take_over(self.proxy, lingers=True)


def finish(*sessions):
    for first, second in sessions:
        for sender, receiver in [(first, second), (second, first)]:
            send_and_finish(sender, b"last")
            assert read_to_end(receiver) == (b"last", "fin")


every_way = pytest.mark.parametrize("mode, is_bridged", [
    *[(mode, False) for mode in MODES], ("terminate", True), ("both", True)])


@every_way
def test_half_closes_follow_their_bytes_and_leave_the_other_direction_open(lab, mode, is_bridged):
    rig, data = Rig(lab, mode, is_bridged), payload(3 << 20)
    sessions = rig.sessions(4)
    for number, ends in enumerate(sessions):
        first, second = ends if number < 2 else ends[::-1]
        for sender, receiver in [(first, second), (second, first)]:
            sending = in_background(send_and_finish, sender, data)
            assert read_to_end(receiver) == (data, "fin")
            sending.result(PATIENCE)
    assert rig.proxy.endings() == {"client_closed": 2, "backend_closed": 2}
    listener = rig.proxy.status()["listeners"][0]
    assert {sum(listener[way].values()) for way in ["bytes_in",
                                                    "bytes_out"]} == {4 * (4 + len(data))}


@every_way
def test_a_cut_stream_never_looks_whole(lab, mode, is_bridged):
    def close_silently(end):
        end.peer.shutdown(socket.SHUT_WR)

    def stop_within_a_record(end):
        end.seal(b"never whole")
        end.peer.sendall(end.outgoing.read()[:-1])
        end.peer.shutdown(socket.SHUT_WR)

    def forge_a_record(end):
        end.peer.sendall(b"\x17\x03\x03\x00\x30" + payload(0x30))

    rig, data = Rig(lab, mode, is_bridged), payload(50000)
    sides = {"terminate": [0], "originate": [1], "both": [0, 1]}[mode]
    cases = [(side, cut) for side in sides
             for cut in [close_silently, stop_within_a_record, forge_a_record]]
    cases = [case for case in cases + [(0, reset), (1, reset)] for _ in "12"]
    for ends, (side, cut) in zip(rig.sessions(len(cases)), cases):
        ends[side].sendall(data)
        eventually(lambda: unacknowledged(ends[side]) == 0)
        cut(ends[side])
        assert read_to_end(ends[1 - side]) == (data, "reset")
    expected = {"client_reset": 2, "backend_reset": 2}
    for side in sides:
        if is_bridged:
            expected[["client_reset", "backend_reset"][side]] += 6
        else:
            expected[["client_truncated", "backend_truncated"][side]] = 4
            expected[["tls_failed", "backend_tls_failed"][side]] = 2
    assert rig.proxy.endings() == expected


@every_way
def test_a_peer_that_closes_while_the_other_sends(lab, mode, is_bridged):
    rig = Rig(lab, mode, is_bridged)
    for number, ends in enumerate(rig.sessions(2)):
        closer, sender = ends if number else ends[::-1]
        send_and_finish(closer, b"bye")
        closer.close()
        assert read_to_end(sender) == (b"bye", "fin")
        with pytest.raises((BrokenPipeError, ConnectionResetError)):
            eventually(lambda: sender.sendall(b"more"))
    assert rig.proxy.endings() == {"client_reset": 1, "backend_reset": 1}


def test_close_notify_may_be_optional_but_not_within_a_record(lab):
    site, backend, lenient = Site(lab), lab.backend(), "require_close_notify = false; };"
    proxy = lab.start([backend], listener=site.LISTENER[:-2] + lenient,
                      pool=site.POOL[:-2] + lenient)
    for side in [0, 1]:
        for kept, ending in [(0, "fin"), (3, "reset"), (5, "reset"), (9, "reset")]:
            ends = site.session(proxy, backend, "both")
            round_trip(*ends)
            ends[side].seal(b"partly")
            ends[side].peer.sendall(ends[side].outgoing.read()[:kept])
            ends[side].peer.shutdown(socket.SHUT_WR)
            assert read_to_end(ends[1 - side]) == (b"", ending)


def test_records_split_at_any_byte(lab):
    rig = Rig(lab, "both")
    for client, server in rig.sessions(2, piece=1):
        for sender, receiver in [(client, server), (server, client)]:
            sender.seal(b"split")
            length = sender.outgoing.pending
            sender.flush()
            assert read_exactly(receiver, 5) == b"split"
            for cut in range(1, length):
                sender.seal(b"whole")
                sender.seal(b"split")
                records = sender.outgoing.read()
                sender.peer.sendall(records[:length + cut])
                assert read_exactly(receiver, 5) == b"whole"
                sender.peer.sendall(records[length + cut:])
                assert read_exactly(receiver, 5) == b"split"
        finish((client, server))


@pytest.mark.parametrize("ending", ["fin", "reset"])
def test_thousands_of_tiny_records_and_their_ending_in_one_read(lab, ending):
    rig, data = Rig(lab, "terminate"), payload(2000)
    for count in [150, 2000]:
        client, server = rig.sessions(1)[0]
        for _ in range(4):  # from here on, receives repeat
            round_trip(client, server)
        for byte in data[:count]:
            client.seal(bytes([byte]))
        with stopped(rig.proxy):
            client.shutdown(socket.SHUT_WR) if ending == "fin" else client.flush()
            eventually(lambda: unacknowledged(client) == 0)
            client.peer.shutdown(socket.SHUT_WR) if ending == "fin" else reset(client)
        assert read_to_end(server) == (data[:count], ending)


def test_bytes_and_close_notify_that_come_with_the_end_of_the_handshake(lab):
    rig, data = Rig(lab, "both"), payload(40000)
    client = Secured(lab.connect(rig.proxy.port), rig.site.client_context(), "a.test")
    client.handshake(sends_last=False).seal(data)
    client.shutdown(socket.SHUT_WR)
    client.peer.shutdown(socket.SHUT_WR)
    server = Secured(lab.keep(rig.backend.accept()), rig.site.server_context(version="1.2"))
    server.handshake(sends_last=False).seal(data)
    server.shutdown(socket.SHUT_WR)
    assert read_to_end(server) == read_to_end(client) == (data, "fin")


def back_up(sender, data):
    """Sends records until the proxy takes no more. Returns a function that sends the rest."""
    if isinstance(sender, Secured):
        sender.seal(data)
        sender.seal(None)
    wire = sender.outgoing.read() if isinstance(sender, Secured) else data
    peer = getattr(sender, "peer", sender)
    sent = fill(peer, wire)
    assert sent < len(wire)
    return lambda: send_and_finish(peer, wire[sent:])


@pytest.mark.parametrize("mode", MODES)
def test_slow_readers_and_half_closes_across_moves_and_takeovers(lab, mode):
    rig, data = Rig(lab, mode, workers=2), payload(24 << 20)
    down, up, half, other_half = rig.sessions(4, receive_buffer=4096)
    rests = [in_background(back_up, sender, data) for sender in [down[1], up[0]]]
    rests = [rest.result(PATIENCE) for rest in rests]
    for sender, receiver in [half, other_half[::-1]]:
        sender.shutdown(socket.SHUT_WR)
        assert read_to_end(receiver) == (b"", "fin")
    gather(rig.proxy, 0, 4)
    gather(rig.proxy, 1, 4)
    rig.take_over()
    first = rig.old
    rig.proxy = lab.take_over(rig.proxy)
    assert rig.proxy.status()["sessions"] == 4
    for rest, (receiver, sender) in zip(rests, [down, up[::-1]]):
        sending = in_background(rest)
        assert read_to_end(receiver) == (data, "fin")
        sending.result(PATIENCE)
    for sender, receiver in [down, up[::-1], half[::-1], other_half]:
        send_and_finish(sender, b"last")
        assert read_to_end(receiver) == (b"last", "fin")
    assert first.wait() == 0
    assert rig.proxy.endings() == {"client_closed": 2, "backend_closed": 2}


def test_streams_flow_through_reloads_moves_and_takeovers(lab):
    rig, flowing = Rig(lab, "both", workers=2), []
    for _ in range(3):
        flowing.append(Streams(rig.sessions(2)))
        assert "error" not in rig.proxy.command("reload")
        gather(rig.proxy, len(flowing) % 2, 2 * len(flowing))
        rig.take_over()
        before = [streams.received for streams in flowing]
        eventually(lambda: all(one.received > was + 500000 for one, was in zip(flowing, before)))
    for streams in flowing:
        streams.finish()
    assert set(rig.proxy.endings()) <= {"client_closed", "backend_closed"}


def test_the_new_process_lists_counts_times_and_cuts_them(lab):
    rig = Rig(lab, "both", listener="max_connections = 3;")
    killed, _, idle = rig.sessions(3)
    before = rig.proxy.command("sessions")["sessions"]
    back_up(killed[0], payload(24 << 20))
    rig.take_over()
    members = ["id", "client", "sni", "backend", "tls_version", "tls_cipher"]
    listed = rig.proxy.command("sessions")["sessions"]
    assert sorted([row[name] for name in members] for row in listed) == sorted(
        [row[name] for name in members] for row in before)
    assert {row["tls_version"] for row in listed} == {"TLSv1.2", "TLSv1.3"}
    assert read_to_end(rig.site.connect(rig.proxy.port)) == (b"", "reset")  # the cap holds
    with stopped(rig.old):  # so nothing that it holds can reach the backend afterwards
        client = "%s:%d" % killed[0].getsockname()
        assert rig.proxy.command("kill", next(
            row["id"] for row in listed if row["client"] == client))["killed"] == 1
        assert read_to_end(killed[1])[1] == "reset"
    round_trip(*idle)
    assert lab.reload(rig.proxy, [rig.backend], **rig.site.settings("both", 'idle_timeout="50ms";'))
    assert read_to_end(idle[0]) == read_to_end(idle[1]) == (b"", "reset")
    assert rig.proxy.endings() == {"listener_full": 1, "killed": 1, "idle_timeout": 2}


@pytest.mark.parametrize("dies", ["old", "proxy"])
def test_the_death_of_either_process_is_a_reset(lab, dies):
    rig = Rig(lab, "terminate", is_bridged=True)
    client, server = rig.sessions(1)[0]
    getattr(rig, dies).signal(signal.SIGKILL)
    getattr(rig, dies).wait()
    assert read_to_end(client) == read_to_end(server) == (b"", "reset")


def test_the_old_process_ends_a_bridge_that_is_backed_up_when_its_owner_dies(lab):
    rig = Rig(lab, "terminate", is_bridged=True)
    client, server = rig.sessions(1, receive_buffer=4096)[0]
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(server) == (b"", "fin")
    data = payload(24 << 20)
    fill(server, data)
    rig.proxy.signal(signal.SIGKILL)
    rig.proxy.wait()
    received, ending = read_to_end(client)
    assert (received, ending) == (data[:len(received)], "reset") and rig.old.wait() == 0


def test_a_signal_drains_the_process_that_lingers(lab):
    rig = Rig(lab, "terminate", is_bridged=True)
    client, server = rig.sessions(1)[0]
    rig.old.signal(signal.SIGTERM)
    rig.old.wait_for_log("draining")
    round_trip(client, server)
    rig.old.signal(signal.SIGTERM)
    assert read_to_end(client) == read_to_end(server) == (b"", "reset")


def test_handshakes_and_dials_under_way_outlive_takeovers(lab):
    site, backend = Site(lab), lab.backend()
    rules = 'tls = { cert_file = "site.pem"; client_ca_file = "root.pem"; };'
    proxy = lab.start([backend], listener=rules + 'preread_timeout = "1m";',
                      pool=site.POOL + 'connect_timeout = "1m";')
    context = site.client_context(site.root.issue("spiffe://test/app"))
    dialling = site.connect(proxy.port, context)
    dialling.sendall(b"early")
    lab.keep(backend.accept())
    shaking, stranger = [Secured(lab.connect(proxy.port), each, "a.test").handshake(False)
                         for each in [context, site.client_context()]]
    proxy = lab.take_over(proxy, lingers=True)
    lab.keep(backend.accept())
    proxy = lab.take_over(proxy)
    server = site.accept(backend)
    assert read_exactly(server, 5) == b"early"
    assert sorted(row["state"] for row in proxy.command("sessions")["sessions"]) == [
        "handshake", "handshake", "open"]
    stranger.sendall(b"unverified")
    with pytest.raises((OSError, Cut)):
        stranger.recv(1)
    shaking.sendall(b"with its last flight")
    other_server = site.accept(backend)
    assert read_exactly(other_server, 20) == b"with its last flight"
    eventually(lambda: proxy.status()["sessions"] == 2)
    assert [row["tls_client"] for row in proxy.command("sessions")["sessions"]] == [
        "spiffe://test/app"] * 2
    finish((dialling, server), (shaking, other_server))
    assert proxy.endings() == {"client_closed": 2, "tls_failed": 1}


@pytest.mark.parametrize("format", [2, 3])
def test_a_takeover_that_fails_leaves_them_as_they_were(lab, format):
    rig = Rig(lab, "both")
    sessions = rig.sessions(2)
    channel = lab.connect_unix(rig.proxy.admin_path)
    prepared = b"\0\0\0\0\x06"
    channel.sendall(b'["takeover","%d"]\n' % format)
    assert read_exactly(channel, 13) == b'{"format":%d}\n' % format
    channel.sendall(2 * prepared)
    read_to_end(channel)
    why = rig.proxy.wait_for_log("a takeover failed")
    assert ("too old to carry TLS" in why) == (format == 2)
    finish(*sessions)
