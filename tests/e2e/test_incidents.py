"""ctl clients, bans, and what ctl sessions says of each leg."""
import ctypes
import json
import socket
import struct

import pytest

from harness import (eventually, fill, frozen, gather, in_background, read_exactly, read_to_end,
                     round_trip, send_and_finish, unacknowledged)
from scarcity import MIB
from wire import v1

BEHIND_BALANCER = 'require_proxy_from = "127.0.0.1"; allow_direct = true;'
RESET = (b"", "reset")


def clients(proxy, *words):
    return {row.pop("client"): row for row in proxy.command("clients", *words)["clients"]}


def through_balancer(lab, proxy, backend, address):
    client = lab.connect(proxy.port)
    client.sendall(v1(address))
    return client, lab.keep(backend.accept())


def is_refused(lab, proxy, first_bytes=b"", source=None):
    return lab.ask(proxy.port, first_bytes, source) == "reset"


def test_clients_are_ranked_by_each_measure(lab):
    backend = lab.backend()
    proxy = lab.start([backend], workers=2, listener=BEHIND_BALANCER + 'deny = "192.0.2.4";')
    for number in range(4):
        through_balancer(lab, proxy, backend, f"2001:db8:0:7::{number + 1}")
    for _ in range(9):
        client, server = lab.session(proxy, backend, source="127.0.0.2")
        for sender, receiver, data in [(client, server, b"ab"), (server, client, b"cde")]:
            send_and_finish(sender, data)
            assert read_to_end(receiver) == (data, "fin")
    client, server = through_balancer(lab, proxy, backend, "192.0.2.3")
    server.sendall(bytes(50000))
    read_exactly(client, 50000)
    assert all(is_refused(lab, proxy, v1("192.0.2.4")) for _ in range(6))

    nothing = dict(sessions=0, new_sessions=0, refused=0, bytes_in=0, bytes_out=0, banned=False)
    expected = {
        "2001:db8:0:7::/64": {**nothing, "sessions": 4, "new_sessions": 4},
        "127.0.0.2": {**nothing, "new_sessions": 9, "bytes_in": 18, "bytes_out": 27},
        "192.0.2.3": {**nothing, "sessions": 1, "new_sessions": 1, "bytes_out": 50000},
        "192.0.2.4": {**nothing, "new_sessions": 6, "refused": 6}}
    eventually(lambda: clients(proxy) == expected)
    assert list(clients(proxy)) == list(expected)
    assert [[*clients(proxy, f"sort={key}", "limit=1")]
            for key in ["sessions", "new", "bytes", "refused"]] == [[name] for name in expected]
    assert list(clients(proxy, "192.0.2.0/24", "sort=new")) == ["192.0.2.4", "192.0.2.3"]
    assert list(clients(proxy, "client=2001:db8:0:7::2")) == ["2001:db8:0:7::/64"]
    assert proxy.command("clients")["estimated"] is False
    for word, advice in [("sort=x", "sessions, new"), ("limit=0", "from 1"), ("a=b", "takes sort")]:
        assert advice in proxy.command("clients", word)["error"]

    proxy.command("move", 0, 1)
    assert lab.reload(proxy, [backend], workers=2, listener=BEHIND_BALANCER)
    eventually(lambda: clients(proxy) == expected)
    shown = lab.run("top", "--socket", proxy.admin_path).stdout.split("top clients, last ")[1]
    assert "192.0.2.3 1 1 0 0 50.0k no" in " ".join(shown.split())


@pytest.mark.plain_build
def test_a_busy_client_stands_out_of_a_flood_of_addresses(lab):
    proxy = lab.start([lab.dead_backend()], listener='allow = "192.0.2.1";')
    assert is_refused(lab, proxy, source="127.0.0.2")
    before = proxy.resident()
    for number in range(6000):
        source = f"127.1.{number // 250}.{number % 250 + 1}" if number % 50 else "127.0.0.2"
        assert is_refused(lab, proxy, source=source)
    assert proxy.resident() - before < 300 << 10
    reply = proxy.command("clients", "sort=refused")
    first, second = reply["clients"][:2]
    assert reply["estimated"] and first["client"] == "127.0.0.2"
    assert 100 <= first["refused"] <= 121 and second["refused"] == 1


def test_a_ban_ends_sessions_in_every_state_and_lasts(lab):
    backend = lab.backend()
    settings = dict(workers=2, pool='queue_timeout = "1m";', listener=BEHIND_BALANCER)
    backends = [f'{{ address = "{backend.address}"; max_connections = 4; }}']
    proxy = lab.start(backends, **settings)
    direct = lab.session(proxy, backend, source="127.0.2.1")
    proxied, proxied_v6, spared = [through_balancer(lab, proxy, backend, address)
                                   for address in ["127.0.2.9", "2001:db8::9", "127.0.3.1"]]
    queued = lab.connect(proxy.port, source="127.0.2.2")
    proxy.wait_for_queue(1)
    unnamed = lab.connect(proxy.port)
    eventually(lambda: proxy.command("sessions", "state=preread")["matched"] == 1)

    assert proxy.command("ban", "127.0.2.2")["sessions_ended"] == 1
    assert lab.ctl(proxy, "ban", "127.0.2.0/24").stdout.split() == [
        "banned", "127.0.2.0/24", "remaining_seconds", "-", "sessions_ended", "2"]
    assert proxy.command("ban", "2001:db8::/32", "1h") == {
        "banned": "2001:db8::/32", "remaining_seconds": 3600, "sessions_ended": 1}
    assert [read_to_end(end) for end in [queued, *direct, *proxied, *proxied_v6]] == [RESET] * 7
    assert proxy.command("ban", "127.0.0.1")["sessions_ended"] == 0  # it is only the balancer
    unnamed.sendall(v1("127.0.3.2"))
    round_trip(unnamed, lab.keep(backend.accept()))

    assert lab.reload(proxy, backends, **settings) and is_refused(lab, proxy, source="127.0.2.3")
    proxy = lab.take_over(proxy)
    assert is_refused(lab, proxy, source="127.0.2.3") and is_refused(lab, proxy, v1("127.0.2.4"))
    assert is_refused(lab, proxy, v1("2001:db8:1::1"))
    round_trip(*spared)
    eventually(lambda: proxy.status()["endings"]["banned"] == 8)
    row = clients(proxy)["127.0.2.4"]
    assert (row["refused"], row["banned"]) == (1, True)
    bans = {row["client"]: row["remaining_seconds"] for row in proxy.command("bans")["bans"]}
    assert 3500 < bans.pop("2001:db8::/32") < 3600
    assert bans == {"127.0.0.1": None, "127.0.2.0/24": None, "127.0.2.2": None}

    assert "within the banned 127.0.2.0/24" in lab.ctl(proxy, "unban", "127.0.2.1").stderr
    assert proxy.command("unban", "127.0.2.2")["still_banned_by"] == "127.0.2.0/24"
    assert proxy.command("unban", "127.0.2.0/24") == {"unbanned": "127.0.2.0/24"}
    round_trip(*lab.session(proxy, backend, source="127.0.2.2"))


def test_a_ban_runs_out_and_bad_ones_are_refused(lab):
    proxy = lab.start([lab.backend().answer("served")], bind=":{port}")
    for words, advice in [(["example.com"], "write an IP address"), (["unix"], "only IP"),
                          (["192.0.2.1/24"], "host inside"), (["192.0.2.1", "10"], "such as 30s"),
                          (["192.0.2.1", "0s"], "above zero")]:
        assert advice in proxy.command("ban", *words)["error"]
    assert "is not banned" in proxy.command("unban", "192.0.2.1")["error"]
    proxy.command("ban", "::ffff:127.0.0.2", "1h")
    assert is_refused(lab, proxy, source="127.0.0.2") and not is_refused(lab, proxy)
    assert "127.0.0.2" in lab.ctl(proxy, "bans").stdout
    proxy.command("ban", "127.0.0.2", "50ms")
    eventually(lambda: proxy.command("bans") == {"count": 0, "bans": []})
    assert lab.ask(proxy.port, b"", "127.0.0.2") == "served"


def test_a_ban_catches_sessions_on_their_way_to_a_worker_that_has_looked(lab):
    backend = lab.backend()
    proxy = lab.start([backend], workers=2, engine="epoll")  # it lets go of them in one turn
    sessions = [lab.session(proxy, backend) for _ in range(600)]
    gather(proxy, 0, len(sessions))
    with frozen(proxy.per_worker("thread")[0]):
        proxy.command("move", 0, 1)
        ban = in_background(proxy.command, "ban", "127.0.0.1")
        proxy.wait_for_log("has banned 127.0.0.1")
        proxy.status()
    assert ban.result()["sessions_ended"] < len(sessions)
    assert proxy.endings() == {"banned": len(sessions)}


@pytest.mark.only_fast
def test_a_fast_session_is_counted_shows_no_stale_figures_and_is_banned(lab):
    proxy, client, server = lab.relay()
    server.sendall(bytes(30000))
    read_exactly(client, 30000)
    eventually(lambda: clients(proxy)["127.0.0.1"]["bytes_out"] == 30000 + proxy.warm_up_bytes)
    [row] = proxy.command("sessions")["sessions"]
    assert (row["client_leg"], row["backend_leg"]) == (None, None)
    assert row["outgoing_port"] == server.getpeername()[1]
    assert proxy.command("ban", "127.0.0.1")["sessions_ended"] == 1
    assert read_to_end(client) == read_to_end(server) == RESET
    assert proxy.endings() == {"banned": 1}


def drop_arriving_packets(peer):
    so_attach_filter = 26
    return_zero = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    peer.setsockopt(socket.SOL_SOCKET, so_attach_filter,
                    struct.pack("HP", 1, ctypes.addressof(return_zero)))


def test_sessions_show_which_leg_is_slow(lab):
    def row_of(ends):
        port = ends[1].getpeername()[1]
        [row] = proxy.command("sessions", f"outgoing_port={port}")["sessions"]
        assert (row["outgoing_address"], row["outgoing_port"]) == ends[1].getpeername()
        assert row["client"] == "%s:%d" % ends[0].getsockname()
        return row
    backend = lab.backend()
    proxy = lab.start([backend])
    idle, *_, unread, lossy = [lab.session(proxy, backend) for _ in range(8)]
    round_trip(*lossy)
    drop_arriving_packets(lossy[1])
    lossy[0].sendall(b"12345")
    fill(unread[1], bytes(32 * MIB))

    for leg in [row_of(idle)["client_leg"], row_of(idle)["backend_leg"]]:
        assert 0 < leg.pop("rtt_seconds") < 1
        assert leg == {"retransmissions": 0, "send_queue": 0, "receive_queue": 0}
    row = eventually(lambda: (row := row_of(lossy))["backend_leg"]["retransmissions"] and row)
    assert row["backend_leg"]["send_queue"] == 5 and row["client_leg"]["retransmissions"] == 0
    row = row_of(unread)
    assert row["client_leg"]["send_queue"] > 10000 and row["backend_leg"]["receive_queue"] > 10000
    assert row["client_leg"]["receive_queue"] == row["backend_leg"]["send_queue"] == 0
    assert unacknowledged(unread[1]) > 0
    worst = lab.ctl(proxy, "sessions", "sort=queued", "limit=2").stdout.splitlines()[-2:]
    assert row["id"] in worst[0] and " recvq=" in worst[0]
    assert "ms retrans=" in worst[1] and worst[1].endswith(" sendq=5")
    lossy[1].setsockopt(socket.SOL_SOCKET, 27, 0)  # SO_DETACH_FILTER


def test_a_unix_leg_shows_only_what_it_has(lab):
    backend = lab.backend(path=lab.folder / "backend")
    proxy = lab.start([backend])
    round_trip(*lab.session(proxy, backend))
    [row] = json.loads(lab.ctl(proxy, "sessions", "--json").stdout)["sessions"]
    assert row["outgoing_port"] is None and row["client_leg"]["rtt_seconds"] > 0
    assert row["backend_leg"] == {"rtt_seconds": None, "retransmissions": None, "send_queue": None,
                                  "receive_queue": 0}
