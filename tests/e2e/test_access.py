"""Access rules and limits, on the real client's address."""
import time

import pytest

from harness import eventually, round_trip
from wire import v1

pytestmark = pytest.mark.every_engine
TRUSTING = 'require_proxy_from = "127.0.0.1";'


def test_longest_prefix_decides_and_allow_refuses_the_unlisted(lab):
    lab.write("lists/allow", "\ufeff# ours\r\n10.1.2.0/24 ; a note\r\n\r\n  2001:db8::/32\r\n")
    lab.write("lists/deny", '10.1.2.3,\n"10.9.0.0/16"\n2001:db8:bad::/48\n::ffff:10.7.0.0/112')
    proxy = lab.start([lab.backend().answer("served")], listener=TRUSTING + """
        allow = ["10.0.0.0/8", "10.9.0.0/16"]; deny = "10.1.0.0/16";
        allow_file = "lists/allow"; deny_file = "lists/deny";""")
    served = ["10.0.0.1", "10.255.255.255", "10.1.2.4", "2001:db8::1", "::ffff:10.0.0.1"]
    refused = ["10.1.0.1", "10.1.2.3", "10.9.0.1", "10.7.0.1", "11.0.0.0", "9.255.255.255",
               "2001:db8:bad::1", "a00::1", "::ffff:10.1.2.3"]
    for client in served + refused:
        expected = "served" if client in served else "reset"
        assert lab.ask(proxy.port, v1(client)) == expected, client
    assert lab.ask(proxy.port, b"PROXY UNKNOWN\r\n") == "reset"
    assert proxy.endings()["denied"] == len(refused) + 1


def test_deny_alone_serves_the_rest_and_sees_plain_ipv4_on_a_dual_stack_socket(lab):
    proxy = lab.start([lab.backend().answer("served")], bind=":{port}",
                      listener='deny = ["127.0.0.2", "::/0"];')
    assert [lab.ask(proxy.port, b"x", source) for source in ["127.0.0.1", "127.0.0.2"]] == [
        "served", "reset"]
    assert lab.fetch(proxy.port, "::1") == (b"", "reset")


def test_empty_allow_file_allows_nobody(lab):
    lab.write("nobody", "# none yet\n")
    proxy = lab.start([lab.backend().answer("served")], listener='allow_file = "nobody";')
    assert lab.ask(proxy.port, b"x") == "reset"


def connect_as(lab, proxy, clients):
    """All at once. Returns the sockets when each has been served or refused."""
    def decided():
        status = proxy.status()
        return status["pools"][0]["backends"][0]["sessions"] + sum(status["endings"].values())
    before = decided()
    sockets = [lab.connect(proxy.port) for _ in clients]
    for peer, client in zip(sockets, clients):
        peer.sendall(v1(client))
    eventually(lambda: decided() == before + len(clients))
    return sockets


def test_listener_cap_is_exact_across_workers(lab):
    backend = lab.backend()
    proxy = lab.start([backend], workers=4, listener=TRUSTING + "max_connections = 7;")
    for turn in [1, 2]:
        sockets = connect_as(lab, proxy, [f"192.0.2.{n}" for n in range(60)])
        assert proxy.status()["endings"]["listener_full"] == 53 * turn
        for peer in sockets + [backend.accept() for _ in range(7)]:
            peer.close()
        proxy.endings()


def test_client_cap_is_exact_goes_by_64_bits_and_follows_a_moved_session(lab):
    backend = lab.backend()
    proxy = lab.start([backend], workers=4,
                      listener=TRUSTING + "per_client = { max_connections = 3; };")
    clients = ["192.0.2.1", "::ffff:192.0.2.1", "192.0.2.2", "2001:db8:0:2::1"] * 10
    clients += [f"2001:db8:0:1:{n}::1" for n in range(10)]
    for turn in [1, 2]:
        sockets = connect_as(lab, proxy, clients)
        assert proxy.status()["endings"]["client_limit"] == (len(clients) - 12) * turn
        servers = [backend.accept() for _ in range(12)]
        for worker in [1, 2, 3]:
            proxy.command("move", worker, 0)
        for peer in sockets + servers:
            peer.close()
        proxy.endings()


def test_client_that_stalls_in_preread_uses_its_own_allowance(lab):
    backend = lab.backend()
    proxy = lab.start([backend], listener="""per_client = { max_connections = 2; };
        routes = { sni = "a"; pool = "main"; }; preread_timeout = "1h";""")
    for _ in range(2):
        lab.connect(proxy.port, source="127.0.0.2")
    assert lab.ask(proxy.port, b"x", "127.0.0.2") == "reset"
    client = lab.connect(proxy.port)
    client.sendall(b"x")
    server = lab.keep(backend.accept())
    assert server.recv(1) == b"x"
    round_trip(client, server)


def test_rate_allows_a_seconds_worth_at_once_and_then_paces(lab):
    proxy = lab.start([lab.backend().answer("served")], workers=4,
                      listener="per_client = { rate = 10; };")
    start = time.monotonic()
    results = []
    while results.count("served") < 16:
        results.append(lab.ask(proxy.port, b"x"))
        assert results.count("served") <= 10 + 10 * (time.monotonic() - start + 0.01)
        assert len(results) < 50000
    assert results[:10] == ["served"] * 10
    assert lab.ask(proxy.port, b"x", "127.0.0.2") == "served"
    assert proxy.endings().get("client_rate", 0) == results.count("reset")


def test_slow_rate_with_a_burst_and_an_exempt_network(lab):
    def answers(source, count):
        return [lab.ask(proxy.port, b"", source=source) for _ in range(count)]
    backend = lab.backend().answer("a")
    limits = 'per_client = { rate = "10/h"; burst = 2; exempt = "%s"; };'
    proxy = lab.start([backend], listener=limits % "127.0.1.0/24", workers=2)
    assert answers("127.0.0.1", 3) == answers("127.0.0.2", 3) == ["a", "a", "reset"]
    assert answers("127.0.1.1", 4) == ["a"] * 4
    assert lab.reload(proxy, [backend], listener=limits % "127.0.0.2", workers=2)
    eventually(lambda: answers("127.0.0.2", 1) == ["a"])
    assert answers("127.0.0.1", 1) == ["reset"]
