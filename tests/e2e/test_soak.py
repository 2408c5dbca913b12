"""Checked traffic under every kind of trouble at once. `make soak` runs it for twenty minutes."""
import collections
import contextlib
import pathlib
import random
import signal
import socket
import ssl
import sys
import threading
import time

import pytest

from conversation import NO_RESET, STOCK, STUCK_AFTER, TERMS, Polled, context_of, converse, prepare
from harness import eventually, group, in_background, output_of
from scarcity import FAR, HERE, MIB
from servers import Dnsmasq, certificate, serving
from tls_peers import Cut

SERVER_NAME = "app.test"
SHAKY = [f"127.0.0.{number}" for number in range(3, 6)]
BACKEND_PORT = 7001  # and the next, for TLS
HOSTS = "".join(f"{host} {SERVER_NAME}\n" for host in SHAKY)
Listener = collections.namedtuple("Listener", "name port is_steady terminates originates")
LISTENERS = [
    Listener(f"{pool}-{tls}", 7100 + 10 * number + (pool == "steady"), pool == "steady",
             tls in ["terminating", "both"], tls in ["originating", "both"])
    for number, tls in enumerate(["plain", "terminating", "originating", "both"])
    for pool in ["steady", "shaky"]]
CLIENTS = LISTENERS + LISTENERS[:2] * 3  # each calls on one


class Traffic:
    """Sessions with the steady backend are never reset by their ends, and so must all be whole.
    It is 20 ms away."""

    def __init__(self, pem, counts):
        self.stopping = threading.Event()
        self.contexts = [context_of(pem, False, version)
                         for version in [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]]
        self.tickets = {}
        self.tasks = [in_background(self.call_on, listener) for listener in CLIENTS]
        self.counts = counts

    def call_on(self, listener):
        counts = collections.Counter()
        while not self.stopping.wait(random.random() / 20):  # its pace
            up, down = [int(2 ** random.uniform(0, 22)) - 1 for _ in range(2)]
            is_whole = self.call(listener, up, down, counts)
            assert is_whole or not listener.is_steady, f"{listener.name}: cut for no reason"
            counts.update({"whole" if is_whole else "reset": 1, "bytes": is_whole * (up + down),
                           listener.name: is_whole})
        return counts

    def call(self, listener, up, down, counts, meanwhile=None):
        """`meanwhile` is called once the backend's first byte has come."""
        start = random.randrange(1 << 20)
        stalls = [random.random() * (random.random() < 0.03) for _ in range(2)]
        resets = [random.randrange(size + 1) if not listener.is_steady and random.random() < 0.1
                  else NO_RESET for size in [up, down]]
        context = random.choice(self.contexts)
        ticket = self.tickets.pop((listener, context), None)
        with socket.socket() as client:
            prepare(client)
            try:
                client.connect(("127.0.0.1", listener.port))
                peer = client
                if listener.terminates:
                    peer = Polled(client, context, SERVER_NAME, ticket).handshake()
                peer.sendall(TERMS.pack(start, up, down, resets[0], stalls[0]))
                if meanwhile and peer.recv(1, socket.MSG_PEEK):
                    meanwhile()
            except (ConnectionError, Cut):
                return False
            is_whole = converse(peer, STOCK[start:][:up], STOCK[start + 1:][:down], resets[1],
                                stalls[1], ends_last=random.random() < 0.5)
        if listener.terminates and is_whole:
            counts["resumed"] += peer.tls.session_reused
            self.tickets[listener, context] = peer.tls.session if random.random() < 0.5 else None
        return is_whole

    def finish(self):
        self.stopping.set()
        for task in self.tasks:
            self.counts.update(task.result(2 * STUCK_AFTER))


class Soak:
    def __init__(self, lab, prefix):
        self.lab, self.counts = lab, collections.Counter()
        self.backends, self.complaints = {}, []
        self.pem = certificate(lab, "app", f"DNS:{SERVER_NAME}")
        self.predecessors = []
        self.dns = Dnsmasq(lab, 5300, HOSTS)
        for host in [HERE, *SHAKY]:
            self.start_backend(host)
        self.proxy = lab.start([], prefix, **self.settings())

    def settings(self, **changes):
        balance = random.choice(["round_robin", "least_conn", "two_choices", "source_hash"])
        self.fixed = {**getattr(self, "fixed", {"workers": 2, **self.lab.settings}), **changes}
        secured = f"tls = {group(ca_file=str(self.pem), host=SERVER_NAME)};"
        kinds = [("", BACKEND_PORT, ""), ("-tls", BACKEND_PORT + 1, secured)]
        pools = "".join(f"""
            steady{suffix} = {{ backends = "{FAR}:{port}"; connect_timeout = "30s"; {tls} }};
            shaky{suffix} = {{ backends = "{SERVER_NAME}:{port}"; balance = "{balance}"; {tls}
                on_down = "cut"; connect_timeout = "1s"; check = {{ interval = "200ms"; }}; }};"""
                        for suffix, port, tls in kinds)
        listeners = "".join(map(self.listener_settings, LISTENERS))
        return dict(self.fixed, dns_servers=self.dns.address, log_level="debug",
                    access_log="/dev/stderr",
                    body=f"listeners = {{ {listeners} }}; pools = {{ {pools} }};")

    def listener_settings(self, listener):
        """Those with TLS on both sides also require a client certificate."""
        tls = group(cert_file=str(self.pem),
                    client_ca_file=str(self.pem) if listener.originates else "off")
        pool = ("steady" if listener.is_steady else "shaky") + "-tls" * listener.originates
        return f"""
            {listener.name} = {{ bind = "127.0.0.1:{listener.port}"; preread_timeout = "30s";
                pool = "{pool}"; {'dead_peer_timeout = "4s";' * (not listener.is_steady)}
                {f"tls = {tls};" * listener.terminates} }};"""

    def start_backend(self, host):
        running = self.lab.keep(contextlib.ExitStack())
        process = running.enter_context(serving(
            "listening", sys.executable, pathlib.Path(__file__).with_name("conversation.py"), host,
            BACKEND_PORT, self.pem, stop=signal.SIGKILL))
        self.backends[host] = running
        self.complaints.append(process.lines)

    @contextlib.contextmanager
    def dropping(self, match):
        output_of("nft", f"add table ip soak {{ chain in {{ type filter hook input priority 0; "
                         f"{match} drop; }}; }}")
        yield
        output_of("nft", "delete table ip soak")

    def lose_packets(self):
        return self.dropping("meta l4proto tcp numgen random mod 100 < 2")

    def cut_off_a_backend(self):
        return self.dropping(f"ip daddr {random.choice(SHAKY)}")

    @contextlib.contextmanager
    def kill_a_backend(self):
        host = random.choice(SHAKY)
        self.backends[host].close()
        yield
        self.start_backend(host)

    @contextlib.contextmanager
    def stop_dns(self):
        self.dns.close()
        yield
        self.dns.start(HOSTS)

    @contextlib.contextmanager
    def stall_the_log(self):
        self.proxy.reading.clear()
        yield
        self.proxy.reading.set()

    def reload(self):
        assert self.lab.reload(self.proxy, [], **self.settings())

    def move_sessions(self):
        assert "error" not in self.proxy.command("move", *random.sample(range(2), 2))

    def take_over(self, engine=None):
        """A TLS session spans each takeover, so the old process always stays for a while."""
        def replace():
            self.predecessors.append(self.proxy)
            self.proxy = self.lab.take_over(self.proxy, [], lingers=True, **settings)
        settings = self.settings(engine=engine or random.choice(["io_uring", "epoll"]),
                                 workers=random.choice([2, 3]))
        listener = random.choice([each for each in LISTENERS[2:] if each.is_steady])
        self.proxy.reading.set()
        assert self.traffic.call(listener, 70000, 70000, self.counts, replace), listener.name

    def run(self, seconds, changes):
        """Each trouble comes once at least, and the changes are made in the midst of it."""
        troubles = [self.lose_packets, self.cut_off_a_backend, self.kill_a_backend, self.stop_dns,
                    self.stall_the_log]
        traffic = self.traffic = Traffic(self.pem, self.counts)
        deadline = time.monotonic() + seconds
        try:
            while time.monotonic() < deadline and not any(task.done() for task in traffic.tasks):
                for trouble in random.sample(troubles, len(troubles)):
                    with trouble():
                        for change in random.sample(changes, len(changes)):
                            time.sleep(random.random() * min(seconds / 25, 2))  # the trouble lasts
                            change()
                            self.counts[change.__name__] += 1
                    self.counts[trouble.__name__] += 1
        finally:
            traffic.finish()
        assert not any(self.complaints), self.complaints
        eventually(self.proxy.holds_nothing, STUCK_AFTER)
        while self.predecessors:  # each has stayed only for its TLS sessions
            assert self.predecessors.pop().wait() == 0
        return self.proxy.resident()


@pytest.mark.every_engine
@pytest.mark.also_fast
def test_soak(far, cgroup, lab, request):
    """A takeover starts the memory afresh, so growth is measured after the last. A sanitizer
    alone needs more memory than the limit."""
    seconds = request.config.getoption("--soak-seconds")
    far(20)
    soak = Soak(lab, [] if "sanitized" in str(lab.binary) else cgroup("memory", 32 * MIB))
    soak.run(seconds * 0.4, [soak.reload, soak.move_sessions, soak.take_over])
    soak.take_over(lab.settings["engine"])
    before = soak.run(seconds * 0.2, [soak.reload, soak.move_sessions])
    after = soak.run(seconds * 0.4, [soak.reload, soak.move_sessions])
    assert not lab.fast_path or soak.proxy.bytes_by_path()["fast"] > 0
    soak.counts.update(soak.proxy.fast_outcomes())
    soak.proxy.stop()
    soak.proxy.lines.clear()
    print(dict(soak.counts), f"resident: {before}, then {after}")
    assert soak.counts["whole"] > 5 * seconds
    assert all(soak.counts[listener.name] for listener in LISTENERS) and soak.counts["resumed"]
    assert "sanitized" in str(lab.binary) or after < before + (3 << 20)
