"""Configs that are large, for the proxy or for its memory, and reloads that run out of it."""
import ipaddress
import itertools
import json
import os
import signal
import socket

import pytest

from harness import (Checked, echoes, eventually, free_port, frozen, group, read_exactly,
                     require_root, round_trip)
from servers import Dnsmasq, serving

MIB = 1 << 20


def host(number):
    return f"127.1.{number // 250}.{1 + number % 250}"


def many_listeners(numbers, backend, name="at"):
    """Each with an address and a pool of its own, all on one port."""
    return "listeners = {" + "\n".join(
        f'{name}{number} = {{ bind = "{host(number)}:{{port}}"; '
        f'pool = {group(backends=backend.address)}; }};' for number in numbers) + "};"


def test_thousand_addresses_through_reload_and_takeover(lab):
    def visit(numbers):
        for number in numbers:
            with lab.connect(proxy.port, host(number)) as client, backend.accept() as server:
                round_trip(client, server)

    def totals():
        return {each["name"]: each["sessions_total"] for each in proxy.status()["listeners"]}
    backend = lab.backend()
    proxy = lab.start([], workers=2, body=many_listeners(range(1000), backend))
    visit(range(1000))
    held = lab.connect(proxy.port, host(700)), lab.keep(backend.accept())
    assert lab.reload(proxy, [], workers=2, body=many_listeners(range(500, 1500), backend))
    visit(range(500, 1500))
    assert totals() == {f"at{n}": 1 + (n < 1000) + (n == 700) for n in range(500, 1500)}
    with pytest.raises(ConnectionRefusedError):
        lab.connect(proxy.port, host(499))
    proxy = lab.take_over(proxy, [], workers=3,
                          body=many_listeners(range(500, 1500), backend, "renamed"))
    visit(range(500, 1500))
    round_trip(*held)
    assert totals() == {f"renamed{n}": 2 + (n < 1000) + (n == 700) for n in range(500, 1500)}


def test_every_address_is_steered_as_they_come_and_go(lab):
    def avoids_stalled_worker():
        """Only steering does: the hash would leave some of these in its queue."""
        with frozen(proxy.per_worker("thread")[0]):
            eventually(lambda: not proxy.status()["workers"][0]["advancing"])
            for address in [*map(host, numbers), *["::1", "127.0.0.1"] * 10]:
                port = wildcard_port if address == "127.0.0.1" else proxy.port
                with lab.connect(port, address) as client, backend.accept() as server:
                    round_trip(client, server)
        assert not proxy.logged("cannot steer")

    def settings():
        binds = [f"{host(n)}:{{port}}" for n in numbers] + ["[::1]:{port}", f":{wildcard_port}"]
        return {"workers": 2, "steering": "bpf", "bind": '", "'.join(binds)}
    require_root()
    backend, wildcard_port, numbers = lab.backend(), free_port(), range(400)
    proxy = lab.start([backend], **settings())
    for first in [300, 600, 900]:
        numbers = range(first, first + 400)
        assert lab.reload(proxy, [backend], **settings())
    avoids_stalled_worker()
    proxy = lab.take_over(proxy)
    avoids_stalled_worker()


def test_clash_and_loop_are_found_among_many_addresses(lab):
    backend = lab.backend()
    body = many_listeners(range(1000), backend)
    for bind, pool, complaint in [
            (f"{host(123)}:{{port}}", backend.address, "listener at123 already has it"),
            ("127.2.0.1:{port}", "127.2.0.1:{port}", "would forward to itself")]:
        last = f'last = {{ bind = "{bind}"; pool = {group(backends=pool)}; }}; }};'
        result = lab.run("-c", lab.config([], body=body.removesuffix("};") + last)[0])
        assert result.returncode == 1 and complaint in result.stderr


def test_srv_with_a_thousand_targets(lab):
    def serving_targets(numbers):
        """Dnsmasq's --no-daemon would leave UDP unanswered while the long reply's TCP is open.
        With host-record it would add the addresses to that reply, under compression pointers that
        overflow, and c-ares 1.34 refuses those."""
        port = free_port()
        settings["dns_servers"] = f"127.0.0.1:{port}"
        zone = lab.write("zone", "".join(
            f"address=/t{n}.test/{host(n)}\nsrv-host=_app._tcp.test,t{n}.test,9\n"
            for n in numbers))
        return serving("started", "dnsmasq", "--keep-in-foreground", f"--conf-file={zone}",
                       "--pid-file=", "--log-facility=-", "--no-resolv", "--no-hosts",
                       "--bind-interfaces", "--listen-address=127.0.0.1", f"--port={port}",
                       "--local=/#/", "--local-ttl=600", stop=signal.SIGTERM)

    def has(numbers):
        return {each["address"] for each in proxy.backends()} == {f"{host(n)}:9" for n in numbers}
    settings = {"dns_family": "ipv4"}
    with serving_targets(range(1000)):
        proxy = lab.start(["srv:_app._tcp.test"], **settings)
        eventually(lambda: has(range(1000)))
    with serving_targets(range(500, 1500)):
        assert lab.reload(proxy, ["srv:_app._tcp.test"], **settings)
        eventually(lambda: has(range(500, 1500)))
    proxy = lab.take_over(proxy)
    assert has(range(500, 1500))
    proxy.stop()


def test_rules_are_read_whole_across_pieces_and_long_lines(lab):
    backend = lab.backend().answer("served")
    lab.write("denied", "".join(f"{host(n)}\r\n" for n in range(9000))
              + " \t" * 40000 + "127.2.0.1 # " + "x" * 70000 + " 127.2.0.2\r127.2.0.3")
    proxy = lab.start([backend], listener='deny_file = "denied";')
    sources = [host(0), host(8999), host(9000), "127.2.0.1", "127.2.0.2", "127.2.0.3"]
    assert [lab.ask(proxy.port, b"x", source) == "served" for source in sources] == [
        False, False, True, False, True, False]
    lab.write("denied", "10.0.0.1\r\n" * 9000 + "wrong\r\n")
    assert "denied:9001: " in str(proxy.command("reload"))


@pytest.mark.plain_build
@pytest.mark.parametrize("first", ["10.0.0.0", "2001:db8:1111:2222:3333:4444:5555:0"])
def test_deny_file_of_300000_addresses_reloads_in_32_mib(cgroup, lab, first):
    def deny(source):
        lab.write("denied", f"{others}{source}\n")
    family = socket.AF_INET6 if ":" in first else socket.AF_INET
    start = int(ipaddress.ip_address(first))
    size = 16 if ":" in first else 4
    others = "".join(socket.inet_ntop(family, (start + n * 7919 % 300007).to_bytes(size)) + "\n"
                     for n in range(300000))
    deny(host(0))
    backend = lab.backend().answer("served")
    proxy = lab.start([backend], prefix=cgroup("memory", 32 * MIB), workers="auto",
                      listener='deny_file = "denied";')
    for turn in range(1, 4):
        deny(host(turn))
        assert "error" not in proxy.command("reload")
        eventually(lambda: lab.ask(proxy.port, b"x", host(turn)) == "reset")
        assert lab.ask(proxy.port, b"x", host(turn - 1)) == "served"


def too_many_rules(lab):
    lab.write("rules", "::1\n" * 900000)
    return {"listener": 'deny_file = "rules";'}


def too_many_routes(lab):
    return {"listener": "routes = (" + group(
        sni=[f"h{n}.test" for n in range(900)], pool="main",
        **{"from": [host(n) for n in range(900)]}) + ");"}


def too_many_backends(lab):
    backends = json.dumps([f"{host(n)}:9" for n in range(300)])
    pools = "".join(f"p{n} = {{}};" for n in range(200))
    return {"body": f"""defaults = {{ pool = {{ backends = {backends}; }}; }}; pools = {{{pools}}};
        listeners = {{ main = {{ bind = "127.0.0.1:{{port}}"; pool = "p0"; }}; }};"""}


def too_much_text(lab):
    lab.write("included", "forward_tlvs = [" + "1," * 400000 + "1];")
    return {"pool": '\n@include "included"\n'}


def too_many_certificates(lab):
    lab.write("many.pem", "-----BEGIN CERTIFICATE-----\n" * 200000)
    return {"pool": 'check = { type = "tcp"; tls = true; ca_file = "many.pem"; };'}


@pytest.mark.plain_build
@pytest.mark.parametrize("excess, cause", [
    (too_many_rules, "deny_file"), (too_many_routes, "routes"), (too_many_backends, "backends"),
    (too_much_text, "includes"), (too_many_certificates, "certificates")])
def test_reload_that_does_not_fit_in_32_mib_says_why_and_changes_nothing(cgroup, lab, excess,
                                                                         cause):
    proxy, client, server = lab.relay(prefix=cgroup("memory", 32 * MIB))
    lab.rewrite(proxy, [lab.backend()], **excess(lab))
    for _ in range(2):
        reason = proxy.command("reload")["details"][-1]
        assert "MiB of memory" in reason and cause in reason
    round_trip(client, server)
    round_trip(*lab.session(proxy, lab.main_backend))
    assert lab.reload(proxy, [lab.backend().greet(b"next")])
    eventually(lambda: lab.fetch(proxy.port) == (b"next", "fin"))


@pytest.mark.plain_build
def test_start_that_does_not_fit_in_32_mib_says_why(cgroup, lab):
    path = lab.config(["127.0.0.1:9"], **too_much_text(lab))[0]
    result = lab.run("-c", path, prefix=cgroup("memory", 32 * MIB))
    assert "this config may not fit" in result.stderr and "includes" in result.stderr


class TwoConfigs:
    """A proxy that goes between two configs, which differ in everything that a reload changes."""

    def __init__(self, lab):
        self.lab = lab
        self.backends = {name: lab.checked(name) for name in "abc"}
        self.ports = {name: free_port() for name in ["main", "wide", "old", "new"]}
        self.status_ports = {side: free_port() for side in ["old", "new"]}
        self.orders = lab.write("starve", "0 0")
        self.path = lab.folder / "starved.conf"
        self.dns = Dnsmasq(lab, free_port(), "127.0.0.1 app.test\n", ttl=600)
        for side, source in [("old", "127.0.0.2"), ("new", "127.0.0.3")]:
            lab.write(f"{side}.denied", source)
        self.write("old")
        lab.binary = lab.binary.with_name("millrace-starved")
        self.proxy = lab.launch(["-c", self.path], lab.folder / "old.sock", self.ports["main"],
                                env={**os.environ, "STARVE": str(self.orders),
                                     "KUBERNETES_SERVICE_HOST": "", "KUBERNETES_SERVICE_PORT": ""})

    def write(self, side):
        a, b, c = self.backends.values()
        is_new = side == "new"
        kept = group(address=c.service.address, name=f"c-{side}", check_port=c.health.port)
        named = group(address=f"app.test:{a.service.port}", name="app")
        respelled = group(address=a.service.address if is_new else f"app.test:{a.service.port}",
                          name=f"r-{side}", check_port=a.health.port)
        self.lab.write("included", f"""
            respelled = {{ backends = ({respelled}); {Checked.CHECK} }};
            absent = {{ backends = ["srv:_{side}._tcp.test", "k8s:${{UNSET:-space}}/{side}:1"]; }};
        """)
        self.lab.config([], workers=2, log_level="warn" if is_new else "info", access_log="off",
                        admin_socket=str(self.lab.folder / f"{side}.sock"),
                        status_listen=f"127.0.0.1:{self.status_ports[side]}",
                        dns_servers=self.dns.address, body=f"""
            listeners = {{
                main = {{ bind = "127.0.0.1:{self.ports["main"]}"; pool = "main";
                          deny_file = "{side}.denied"; }};
                wide = {{ bind = "{"" if is_new else "127.0.0.1"}:{self.ports["wide"]}";
                          routes = ({{ from = "127.0.0.0/8"; pool = "kept"; }}); }};
                {side} = {{ bind = "127.0.0.1:{self.ports[side]}"; pool = "{side}"; }};
            }};
            pools = {{
                @include "included"
                main = {{ backends = ({(b if is_new else a).address}); {Checked.CHECK} }};
                kept = {{ backends = ({kept}); {Checked.CHECK if is_new else ""} }};
                {side} = {{ backends = ({named if is_new else a.address}); }};
            }};""")[0].replace(self.path)

    def reload(self, side, first=0, last=0):
        """Returns the side that it is on then, and how many allocations were asked for."""
        self.write(side)
        self.orders.write_text(f"{first} {last}")
        if "error" not in self.proxy.command("reload"):
            self.proxy.admin_path = self.lab.folder / f"{side}.sock"
        return self.proxy.admin_path.stem, int(self.orders.read_text())

    def greeting(self, port, host="127.0.0.1", source=None):
        try:
            with socket.create_connection((host, self.ports[port]), 20, (source or "", 0)) as peer:
                return peer.recv(1).decode()
        except (ConnectionRefusedError, ConnectionResetError):
            return None

    def assert_wholly_on(self, side):
        is_new = side == "new"
        other = "old" if is_new else "new"
        names = {"main": ["b" if is_new else "a"], "kept": [f"c-{side}"],
                 side: ["app" if is_new else "a"], "respelled": [f"r-{side}"], "absent": []}

        def has_settled():
            pools = self.proxy.status()["pools"]
            return names == {pool["name"]: [each["name"].split("/")[0] for each in pool["backends"]
                                            if each["state"] == "up"] for pool in pools}
        eventually(has_settled)
        # Workers follow the orders in turn, and this is the last one.
        eventually(lambda: self.greeting(other) is None and self.greeting("wide", "127.0.0.2")
                   == ("c" if is_new else None))
        assert [self.greeting(side), self.greeting("wide")] == ["a", "c"]
        for _ in range(2):
            assert self.greeting("main") == names["main"][0]
        assert self.greeting("main", source="127.0.0.3" if is_new else "127.0.0.2") is None
        self.proxy.status_port = self.status_ports[side]
        assert self.proxy.get("/healthz")[0] == 200
        assert not (self.lab.folder / f"{other}.sock").exists()


@pytest.mark.parametrize("lasts", [0, 1 << 30], ids=["once", "from_then_on"])
def test_reload_is_whole_or_nothing_whichever_allocation_fails(lab, lasts):
    configs = TwoConfigs(lab)
    session = lab.connect(configs.ports["wide"])
    assert read_exactly(session, 1) == b"c"
    failures = 0
    for first in itertools.count(1):
        side, asked = configs.reload("new", first, first + lasts)
        configs.assert_wholly_on(side)
        failures += side == "old"
        if asked < first:
            break
        assert configs.reload("old")[0] == "old"
    print(f"{failures} of {first} reloads failed")
    assert side == "new" and failures > 100 and echoes(session)
    assert configs.reload("old")[0] == "old"
    configs.assert_wholly_on("old")
