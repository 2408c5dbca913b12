"""Backends by name, against dnsmasq and against a server that misbehaves."""
import collections
import socket

import pytest

from harness import (Checked, echoes, eventually, free_port, group, in_background, read_exactly,
                     read_to_end)
from name_server import A, AAAA, DROP, REFUSED, SERVFAIL, SRV, NameServer
from servers import Dnsmasq


def hosts(*addresses, name="app.test"):
    return "".join(f"{address} {name}\n" for address in addresses)


def addresses(proxy):
    return [backend["address"].rsplit(":", 1)[0] for backend in proxy.backends()]


def by_name(proxy):
    """The IP addresses of each item of `backends`, by its name without the port."""
    found = collections.defaultdict(list)
    for backend in proxy.backends():
        name = backend["name"].split("/")[0].removeprefix("srv:").split(":")[0]
        found[name].append(backend["address"].rsplit(":", 1)[0])
    return found


def with_files(lab, resolv, hosts="", sources="files dns"):
    """A command prefix that puts these texts in place of the system's files."""
    files = {"resolv.conf": resolv, "hosts": hosts, "nsswitch.conf": f"hosts: {sources}\n"}
    mounts = "".join(f"mount --bind {lab.write(f'etc{len(lab.proxies)}/{name}', text)} "
                     f"/etc/{name} && " for name, text in files.items())
    return ["unshare", "--mount", "sh", "-c", mounts + 'exec "$@"', "sh"]


def echoing(lab, host, port):
    def talk(peer):
        with peer:
            peer.sendall(host[-1].encode())
            while data := peer.recv(100):
                peer.sendall(data)
    return lab.backend(host, port).serve(lambda peer: in_background(talk, peer.dup()))


@pytest.mark.parametrize("on_remove", ["keep", "cut"])
def test_backends_follow_the_records_and_those_that_stay_keep_their_state(lab, on_remove):
    port = free_port()
    for number in range(1, 4):
        echoing(lab, f"127.0.0.{number}", port)
    dns = Dnsmasq(lab, free_port(), hosts("127.0.0.1", "127.0.0.2"))
    proxy = lab.start([f"app.test:{port}"], dns_servers=dns.address,
                      pool=f'on_remove = "{on_remove}";')
    clients = {name: client for client, name in [lab.visit(proxy), lab.visit(proxy)]}
    dns.set_hosts(hosts("127.0.0.3", "127.0.0.2"))
    eventually(lambda: addresses(proxy) == ["127.0.0.2", "127.0.0.3"])
    assert [backend["sessions_total"] for backend in proxy.backends()] == [1, 0]
    assert proxy.backends()[0]["name"] == f"app.test:{port}/127.0.0.2:{port}"
    assert sorted(lab.names(proxy, 4)) == list("2233") and echoes(clients["2"])
    if on_remove == "cut":
        assert read_to_end(clients["1"]) == (b"", "reset")
        eventually(lambda: proxy.status()["endings"]["backend_removed"] == 1)
    else:
        assert echoes(clients["1"])
        dns.set_hosts(hosts("127.0.0.1"))
        eventually(lambda: addresses(proxy) == ["127.0.0.1"])
        assert proxy.backends()[0]["sessions"] == 1


def test_new_address_that_is_down_too_cuts_nothing_under_try_all(lab):
    backend, dns = lab.checked("a", is_up=False), Dnsmasq(lab, free_port(), hosts("127.0.0.1"))
    proxy = lab.start([group(address=f"app.test:{backend.service.port}",
                             check_port=backend.health.port)], dns_servers=dns.address,
                      pool='when_all_down = "try_all"; on_down = "cut";' + Checked.CHECK)
    client = lab.visit(proxy)[0]
    dns.set_hosts(hosts("127.0.0.1", "127.0.0.2"))
    proxy.wait_for_states("down", "down")
    assert echoes(client)


def test_name_that_does_not_resolve_at_start(lab):
    backend, dns = lab.checked("a"), Dnsmasq(lab, free_port())
    proxy = lab.start([group(address=f"app.test:{backend.service.port}",
                             check_port=backend.health.port)],
                      dns_servers=dns.address, pool='queue_timeout = "1m";' + Checked.CHECK)
    proxy.wait_for_log("cannot resolve app.test")
    client = lab.connect(proxy.port)
    proxy.wait_for_queue(1)
    dns.set_hosts(hosts("127.0.0.1"))
    assert read_exactly(client, 1) == b"a"


def test_failure_keeps_the_last_set_and_an_empty_answer_clears_it_after_the_hold(lab):
    dns = Dnsmasq(lab, free_port(), hosts("127.0.0.1"))
    proxy = lab.start(["app.test:1"], dns_servers=dns.address, dns_hold="0s")
    held = lab.start(["app.test:1"], dns_servers=dns.address, dns_hold="1h")
    eventually(lambda: addresses(proxy) and addresses(held))
    dns.close()
    proxy.wait_for_log("with the last addresses meanwhile")
    assert addresses(proxy) == ["127.0.0.1"]
    dns.start("")
    eventually(lambda: not addresses(proxy) and len(dns.queries("[A] app.test")) >= 4)
    assert addresses(held) == ["127.0.0.1"]


def test_failure_of_one_family_does_not_empty_it(lab):
    dns = NameServer(lab, {"app.test": ["127.0.0.1", "::1"]})
    proxy = lab.start(["app.test.:1"], dns_servers=dns.address, dns_hold="0s")
    eventually(lambda: addresses(proxy) == ["127.0.0.1", "[::1]"])
    dns.faults[A] = SERVFAIL
    dns.zone["app.test"] = ["::2"]
    eventually(lambda: addresses(proxy) == ["127.0.0.1", "[::2]"])


@pytest.mark.parametrize("dropped, first, second", [
    (AAAA, "127.0.0.2", "127.0.0.3"), (A, "[::2]", "[::3]")])
def test_dropped_family_does_not_delay_the_other(private_network, lab, dropped, first, second):
    """There are more names than queries at a time. A dropped query takes 7 s to time out."""
    names = [f"app{number}" for number in range(100)]
    dns = NameServer(lab, {f"{name}.b.test": [first.strip("[]")] for name in names},
                     {dropped: DROP}, port=53)
    proxy = lab.start([f"{name}:1" for name in names],
                      prefix=with_files(lab, "nameserver 127.0.0.1\nsearch a.test b.test\n"))
    proxy.idle_descriptors += 1  # the resolver's socket, which always has a query open
    eventually(lambda: addresses(proxy) == [first] * 100, patience=5)
    dns.zone = {name: [second.strip("[]")] for name in dns.zone}
    eventually(lambda: addresses(proxy) == [second] * 100, patience=4)


def test_slow_family_is_taken_when_it_comes(lab):
    dns = NameServer(lab, {"both.test": ["127.0.0.1", "::1"], "six.test": ["::2"]}, {AAAA: 0.2},
                     ttl=600)
    proxy = lab.start(["both.test.:1", "six.test.:1"], dns_servers=dns.address)
    eventually(lambda: addresses(proxy) == ["127.0.0.1", "[::1]", "[::2]"])


def test_cname_without_its_records_is_followed_within_bounds(lab):
    dns = NameServer(lab, {
        **{f"c{number}.test": [f"c{number + 1}.test"] for number in range(17)},
        "c17.test": ["127.0.0.2", "::2"], "loop.test": ["pool.test"], "pool.test": ["loop.test"],
        "dangling.test": ["none.test"], "_a._tcp.test": ["_b._tcp.test"],
        "_b._tcp.test": [(0, 1, 2, "c16.test")]}, ttl=600)
    proxy = lab.start(["c1.test.:1", "c0.test.:1", "loop.test.:1", "dangling.test.:1",
                       "srv:_a._tcp.test."], dns_servers=dns.address)
    eventually(lambda: by_name(proxy) == {"c1.test.": ["127.0.0.2", "[::2]"],
                                          "_a._tcp.test.": ["127.0.0.2", "[::2]"]})
    for name, problem in [("c0", "too long"), ("loop", "a loop"), ("dangling", "not found")]:
        assert problem in proxy.wait_for_log(f"cannot resolve {name}.test")


def test_new_port_keeps_the_addresses_while_dns_is_down(lab):
    old, new = [lab.backend().greet(text) for text in [b"old", b"new"]]
    dns = NameServer(lab, {"app.test": ["127.0.0.1"]})
    proxy = lab.start([f"app.test:{old.port}"], dns_servers=dns.address)
    assert lab.fetch(proxy.port) == (b"old", "fin")
    dns.faults = {A: SERVFAIL, AAAA: SERVFAIL}
    assert lab.reload(proxy, [f"App.test:{new.port}"], dns_servers=dns.address)
    assert lab.fetch(proxy.port) == (b"new", "fin")
    assert "with the last addresses meanwhile" in proxy.wait_for_log("cannot resolve App.test")


def test_large_answer_comes_over_tcp(lab):
    many = [f"127.1.{number // 250}.{number % 250 + 1}" for number in range(1500)]
    dns = Dnsmasq(lab, free_port(), hosts(*many), ttl=60)
    proxy = lab.start(["app.test:1"], dns_servers=dns.address)
    eventually(lambda: addresses(proxy) == many)


def test_family_setting_and_pace_of_queries(lab):
    dns = Dnsmasq(lab, free_port(), hosts("127.0.0.1", "::1", name="a.test b.test"), ttl=0)
    lasting = Dnsmasq(lab, free_port(), hosts("127.0.0.1", "::1", name="a.test b.test"), ttl=600)
    four = lab.start(["a.test:1"], dns_servers=dns.address, dns_family="ipv4")
    six = lab.start(["b.test:1"], dns_servers=lasting.address, dns_family="ipv6")
    eventually(lambda: (addresses(four), addresses(six)) == (["127.0.0.1"], ["[::1]"]))
    four.assert_no_spin()
    eventually(lambda: len(dns.queries("a.test")) >= 3)
    assert four.status()["uptime_seconds"] >= 2 and len(lasting.queries("b.test")) == 1


@pytest.mark.parametrize("resolv, name, tried", [
    ("search .", "app", "app"),
    ("search a.test . b.test.", "app", "app.a.test app app.b.test"),
    ("search . a.test", "app.x", "app.x app.x.a.test"),
    ("search a.test\noptions rotate ndots:2", "app.x", "app.x.a.test app.x"),
    ("search a.test\ndomain b.test c.test\n; search d.test", "app", "app.b.test app"),
    ("search a.test\noptions ndots:5", "app.", "app"),
    ("search " + "long-name." * 25 + "test a b c d e f g", "app",
     "app.a app.b app.c app.d app.e app.f app.g app"),
], ids=["root", "root_within", "root_after_bare", "ndots", "last_line", "absolute", "long"])
def test_search_order(private_network, lab, resolv, name, tried):
    tried = tried.split()
    dns = NameServer(lab, {tried[-1]: ["127.0.0.2"]}, port=53, ttl=600)
    proxy = lab.start([f"{name}:1"], prefix=with_files(lab, f"nameserver 127.0.0.1\n{resolv}\n"))
    eventually(lambda: addresses(proxy) == ["127.0.0.2"])
    assert [name for name, kind in dns.asked if kind == A] == tried


@pytest.mark.parametrize("sources, both", [("files dns", "127.0.0.5"), ("dns files", "127.0.0.6")])
def test_hosts_file_gives_a_name_only_its_own_lines(private_network, lab, sources, both):
    NameServer(lab, {"both": ["127.0.0.6"]}, port=53)
    lines = "127.0.0.2 one db\n127.0.0.3\tTwo db # one\n::3 two\nwrong one\n127.0.0.5 both\n"
    proxy = lab.start(["one:1", "two:1", "db:1", "both:1", "localhost:1"],
                      prefix=with_files(lab, "nameserver 127.0.0.1\n", lines, sources))
    eventually(lambda: by_name(proxy) == {
        "one": ["127.0.0.2"], "two": ["127.0.0.3", "[::3]"], "db": ["127.0.0.2", "127.0.0.3"],
        "both": [both], "localhost": ["127.0.0.1", "[::1]"]})


def test_search_goes_past_a_failure_but_never_past_the_domain_that_answered(private_network, lab):
    def everywhere(ip):
        return {"app": [ip], "_a._tcp": [ip]}
    zone = {"app.c.test": ["127.0.0.3"], "_a._tcp.c.test": [(0, 1, 1, "app.c.test")],
            "app.d.test": ["127.0.0.4"], "_a._tcp.d.test": [(0, 1, 1, "app.d.test")]}
    dns = NameServer(lab, zone, {"app.a.test": SERVFAIL, "_a._tcp.a.test": SERVFAIL,
                                 "app.b.test": REFUSED}, port=53)
    proxy = lab.start(["app:1", "srv:_a._tcp"], dns_hold="0s", prefix=with_files(
        lab, "nameserver 127.0.0.1\nsearch a.test b.test c.test d.test\noptions ndots:5\n"))
    eventually(lambda: by_name(proxy) == everywhere("127.0.0.3"))
    zone["app.c.test"] = ["127.0.0.5"]
    eventually(lambda: by_name(proxy) == everywhere("127.0.0.5"))

    dns.faults |= {("app.c.test", A): SERVFAIL, "_a._tcp.c.test": SERVFAIL}
    for has_taken_over in [False, True]:  # a successor is not told which domain answered
        if has_taken_over:
            old, proxy = proxy, lab.launch(
                ["-c", proxy.config_path, "--takeover"], proxy.admin_path, proxy.port,
                ["nsenter", "--mount", f"--target={proxy.process.pid}"])
            assert old.wait() == 0
        proxy.wait_for_log("cannot resolve app:1")
        proxy.wait_for_log("cannot resolve srv:_a._tcp")
        assert by_name(proxy) == everywhere("127.0.0.5")

    del dns.faults["app.c.test", A], dns.faults["_a._tcp.c.test"]
    proxy.wait_for_log("app:1 of pool main resolves again")
    del zone["app.c.test"], zone["_a._tcp.c.test"]
    eventually(lambda: by_name(proxy) == everywhere("127.0.0.4"))
    proxy.wait_for_log("app now come from app.d.test, and no longer from app.c.test")


def test_changed_resolv_conf_is_read_again(private_network, lab):
    NameServer(lab, {"app.a.test": ["127.0.0.2"]}, port=53, ttl=600)
    NameServer(lab, {"app.b.test": ["127.0.0.3"]}, host="127.0.0.2", port=53, ttl=600)
    proxy = lab.start(["app:1"], prefix=with_files(lab, "nameserver 127.0.0.1\nsearch a.test\n"))
    eventually(lambda: addresses(proxy) == ["127.0.0.2"])
    lab.write("etc0/resolv.conf", "nameserver 127.0.0.2\nsearch b.test\n")
    eventually(lambda: addresses(proxy) == ["127.0.0.3"])


def test_addresses_of_an_srv_target_share_its_weight(lab):
    def check():
        eventually(lambda: [round(backend["weight"], 3) for backend in proxy.backends()]
                   == [0.333, 0.333, 0.333, 2, 1])
        assert lab.answers(proxy, 24) == {"2": 2, "3": 2, "4": 2, "5": 12, "6": 6}
    port = free_port()
    for number in range(2, 7):
        lab.backend(f"127.0.0.{number}", port).greet(b"%d" % number)
    dns = NameServer(lab, {"_a._tcp.test": [(0, 1, port, "a.test"), (0, 2, port, "b.test")],
                           "a.test": ["127.0.0.2", "127.0.0.3", "127.0.0.4"],
                           "b.test": ["127.0.0.5"]})
    proxy = lab.start(["srv:_a._tcp.test", f"127.0.0.6:{port}"], dns_servers=dns.address)
    eventually(lambda: proxy.status()["ready"])
    check()
    dns.faults = {A: DROP, AAAA: DROP, SRV: DROP}
    proxy = lab.take_over(proxy)
    check()
    proxy.stop()


def test_srv_brings_ports_weights_and_priorities(lab):
    heavy, light, spare = [lab.backend().greet(name) for name in [b"heavy", b"light", b"spare"]]

    def records(*rows):
        return [f"--srv-host=_app._tcp.test,{name}.test,{backend.port},{priority},{weight}"
                for name, backend, priority, weight in rows]
    names = hosts("127.0.0.1", name="a.test b.test c.test")
    dns = Dnsmasq(lab, free_port(), names,
                  *records(("a", heavy, 10, 30), ("b", light, 10, 10), ("c", spare, 20, 0)))
    proxy = lab.start(["srv:_app._tcp.test"], dns_servers=dns.address, dns_hold="0s",
                      pool='check = { interval = "20ms"; timeout = "20s"; };')
    proxy.wait_for_states("up", "up", "up")
    assert lab.answers(proxy, 40) == {"heavy": 30, "light": 10}

    dns.start(names, *records(("a", heavy, 10, 1), ("c", spare, 20, 0), ("gone", light, 10, 1)))
    proxy.wait_for_log("its target gone.test")
    eventually(lambda: len(proxy.backends()) == 2)
    assert collections.Counter(b["sessions_total"] for b in proxy.backends()) == {30: 1, 0: 1}
    heavy.close()
    eventually(lambda: "down" in proxy.states())
    assert lab.answers(proxy, 3) == {"spare": 3}

    dns.start(names, "--srv-host=_app._tcp.test")  # which says that there is no such service
    proxy.wait_for_states()


def test_name_that_leads_back_to_the_listener_is_left_out(lab):
    dns = Dnsmasq(lab, free_port(), hosts("127.0.0.1", "127.0.0.2"))
    proxy = lab.start(["app.test:{port}"], body="""listeners = { a = { bind = "127.0.0.1:{port}";
        pool = { backends = "app.test:{port}"; }; }; };""", dns_servers=dns.address)
    proxy.wait_for_log("would forward to itself")
    assert addresses(proxy) == ["127.0.0.2"]


def test_silent_server_holds_up_neither_a_backup_nor_the_stop(lab):
    server = lab.keep(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    server.bind(("127.0.0.1", free_port()))
    proxy = lab.start(["srv:_a._tcp.test", *[f"host{number}.test:1" for number in range(100)],
                       group(address=lab.backend().greet(b"backup").address, backup=True)],
                      dns_servers="127.0.0.1:%d" % server.getsockname()[1])
    assert lab.fetch(proxy.port) == (b"backup", "fin") and not proxy.status()["ready"]
    proxy.stop()
