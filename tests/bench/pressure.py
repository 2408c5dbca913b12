"""A long path, little memory, no free ports, and the end of a long reply. It needs root."""
import contextlib
import os
import pathlib
import socket
import statistics
import sys
import threading
import time

import contestants
from network import LOOPBACK, Network, own_namespace
from rig import backend_server, compare, print_heading, print_row, running, take_turns

sys.path.append(str(pathlib.Path(__file__).parents[1] / "e2e"))
from scarcity import FAR, MIB, Cgroup, Transfer, carry, carry_slowly, distance  # noqa: E402

FAR_BACKEND = Network("40 ms", "127.0.0.1", FAR, "far", [])
RAMP_SECONDS, MEASURED_SECONDS = 1.5, 1.5
LOOPBACK_COSTS = {"96 B, 200 sessions": "exchange:96:200",
                  "24 kB, 48 sessions": "exchange:24000:48",
                  "download, 1 flow": "download:262144:1",
                  "download, 100 flows": "download:262144:100",
                  "a session per request": "connect:200:50"}


class Sessions(contextlib.ExitStack):
    """Plays the backend of a running proxy, and resets all connections at the end."""

    def __init__(self, proxy, network):
        super().__init__()
        self.port = proxy.ports[0]
        self.backend = self.enter_context(backend_server(proxy.ports[1], network))
        self.backend.settimeout(20)

    def keep(self, end):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes([1, 0, 0, 0, 0, 0, 0, 0]))
        end.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, 1)
        return self.enter_context(end)

    def open(self):
        client = self.keep(socket.create_connection(("127.0.0.1", self.port)))
        return client, self.keep(self.backend.accept()[0])

    def downloads(self, count):
        return [Transfer(*reversed(self.open())) for _ in range(count)]


def round_trip(client, server):
    start = time.perf_counter()
    for sender, receiver in [(client, server), (server, client)]:
        sender.sendall(b"?")
        assert receiver.recv(1) == b"?"
    return time.perf_counter() - start


def megabytes_a_second(measured, beside=()):
    carry([*measured, *beside], RAMP_SECONDS, read=measured)
    before = sum(each.received for each in measured)
    carry([*measured, *beside], MEASURED_SECONDS, read=measured)
    return (sum(each.received for each in measured) - before) / MEASURED_SECONDS / 1e6


def one_download(sessions):
    return megabytes_a_second(sessions.downloads(1))


def one_upload(sessions):
    return megabytes_a_second([Transfer(*sessions.open())])


def one_of_ten_after_a_pause(sessions):
    """Each has first had the path to itself, and so has grown as far as it can."""
    downloads = []
    for _ in range(10):
        downloads += sessions.downloads(1)
        carry(downloads, 0.8, read=downloads[-1:])
    carry(downloads, 2, read=[])
    return megabytes_a_second(downloads[-1:], downloads[:-1])


def new_client_among_slow_readers(sessions):
    carry_slowly(sessions.downloads(60), 2, 100000)
    start = time.perf_counter()
    round_trip(*sessions.open())
    return (time.perf_counter() - start) * 1e3


def end_of_a_long_reply(sessions):
    """From the backend's last write to the client's last read. The backend keeps to 300 MB/s."""
    client, server = sessions.open()
    reply, start = Transfer(server, client, 25 * 10**6), time.perf_counter()
    while reply.sent < reply.size:
        if reply.sent < (time.perf_counter() - start) * 300e6:
            reply.send()
        reply.receive()
    start = time.perf_counter()
    assert carry([reply], 20)
    return (time.perf_counter() - start) * 1e3


def use_up_ports(backend):
    """In the turn's own namespace. A narrow range at a time, since a search of all is slow."""
    settings = pathlib.Path("/proc/sys/net/ipv4")
    whole = (settings / "ip_local_port_range").read_text()
    first, last = map(int, whole.split())
    (settings / "tcp_tw_reuse").write_text("0")
    for low in range(first, last, 100):
        (settings / "ip_local_port_range").write_text(f"{low} {min(low + 99, last)}")
        with contextlib.suppress(OSError):
            while True:
                socket.create_connection(backend.getsockname()).close()
                backend.accept()[0].close()
    (settings / "ip_local_port_range").write_text(whole)


def round_trip_without_ports(sessions):
    """While 300 clients a second come for a backend to which TIME_WAIT has all local ports."""
    def arrive():
        for number in range(600):
            client = sessions.keep(socket.socket(socket.AF_INET))
            client.bind(("127.0.0.2", 2000 + number))
            client.connect(("127.0.0.1", sessions.port))
            time.sleep(1 / 300)
    steady, times = sessions.open(), []
    use_up_ports(sessions.backend)
    crowd = threading.Thread(target=arrive)
    crowd.start()
    while crowd.is_alive():
        times.append(round_trip(*steady))
        time.sleep(0.005)
    return statistics.median(times) * 1e3


@contextlib.contextmanager
def within(mebibytes, contestant):
    command, render = contestant
    if not mebibytes:
        yield contestant
        return
    with contextlib.closing(Cgroup("memory", mebibytes * MIB, "bench")) as group:
        yield [*group, *command], render


def line_up(options, network):
    peers = contestants.peers(network)
    specs = {"HAProxy, tuned": peers["HAProxy, tuned"],
             **contestants.own(options.build, network, options.also)}
    return {name: spec for name, spec in specs.items() if name not in options.without}


def play(options, network, title, scenario, mebibytes=None):
    """Each turn has a network and a proxy of its own. Only millrace runs under a limit."""
    def turn(name):
        with contextlib.ExitStack() as stack:
            stack.enter_context(own_namespace())
            if network is FAR_BACKEND:
                stack.enter_context(distance(f"{options.build}/delay", 40))
            spec = stack.enter_context(within(mebibytes, specs[name]))
            proxy = stack.enter_context(running(spec, options.cpus[0], network))
            try:
                with Sessions(proxy, network) as sessions:
                    return scenario(sessions)
            except (OSError, AssertionError):
                return float("nan")
            finally:
                proxy.kill()
    specs = line_up(options, network)
    results = take_turns(options, [name for name in specs
                                   if not (mebibytes and name.startswith("HAProxy"))], turn)
    print_row(title, f"{mebibytes} MiB" if mebibytes else "none",
              *(describe(results[name]) if name in results else "" for name in specs))


def describe(figures):
    is_cut = any(figure != figure for figure in figures)
    return "cut" if is_cut else f"{statistics.median(figures):.3g}"


def run(options):
    if os.geteuid() != 0:
        print("\nThe pressure part needs root, and is left out.")
        return
    options = type(options)(**{**vars(options), "rounds": min(options.rounds, 3)})
    wanted = options.workloads or ["far", "waits", "costs"]
    if "far" in wanted:
        print_heading("MB/s, 40 ms from the backend", "Limit", *line_up(options, FAR_BACKEND))
        for title, scenario, limits in [
                ("one download", one_download, [None, 256, 32]),
                ("one upload", one_upload, [None, 32]),
                ("one of ten downloads, after all paused", one_of_ten_after_a_pause, [512])]:
            for mebibytes in limits:
                play(options, FAR_BACKEND, title, scenario, mebibytes)
    if "waits" in wanted:
        print_heading("Milliseconds", "Limit", *line_up(options, LOOPBACK))
        play(options, LOOPBACK, "a new client among 60 slow readers", new_client_among_slow_readers,
             32)
        play(options, LOOPBACK, "the end of a 25 MB reply", end_of_a_long_reply)
        play(options, LOOPBACK, "a round trip while ports are used up", round_trip_without_ports)
    if "costs" in wanted:
        ring = contestants.own(options.build, LOOPBACK)["millrace"]
        with within(32, ring) as limited:
            compare(options, {"No limit": ring, "32 MiB, relative to that": limited},
                    LOOPBACK_COSTS)
