"""The cost of being watched: the access log, a scrape, and a listing of sessions."""
import contextlib
import http.client
import json
import os
import socket
import statistics
import subprocess
import time

from backends import MANY, pool_of
from rig import compare, free_port, backend_server, running

SESSIONS = 8000


def ask(proxy, *words):
    with socket.socket(socket.AF_UNIX) as admin:
        admin.connect(str(proxy.folder / "admin"))
        admin.sendall(json.dumps(words).encode() + b"\n")
        return json.load(admin.makefile())


def summary(seconds):
    return f"median {statistics.median(seconds) * 1e3:.1f} ms, longest {max(seconds) * 1e3:.1f} ms"


def time_scrapes(options):
    port, times = free_port(), []
    with running(pool_of(options.build, MANY, "", f'status_listen = "127.0.0.1:{port}";'
                         'admin_socket = "off";'), options.cpus[0]):
        for _ in range(options.rounds):
            start = time.monotonic()
            connection = http.client.HTTPConnection("127.0.0.1", port)
            connection.request("GET", "/metrics")
            size = len(connection.getresponse().read())
            times.append(time.monotonic() - start)
    print(f"| A scrape of {MANY} backends, {size / 1e6:.1f} MB | {summary(times)} |")


@contextlib.contextmanager
def sessions_through(proxy, count, wrap=lambda client: client):
    """Both ends of each. `wrap` may add TLS to the client's."""
    address = "127.0.0.1", proxy.ports[0]
    with contextlib.ExitStack() as stack:
        with backend_server(proxy.ports[1]) as server:
            ends = [(stack.enter_context(wrap(socket.create_connection(address))),
                     stack.enter_context(server.accept()[0])) for _ in range(count)]
        yield ends


def longest_trip(client, server, goes_on):
    longest = 0
    while goes_on():
        start = time.monotonic()
        client.sendall(b"x")
        server.recv(1)
        longest = max(longest, time.monotonic() - start)
    return longest


def trips_during_listings(options, proxy, session):
    trips = []
    for _ in range(options.rounds):
        with subprocess.Popen(["chrt", "--idle", "0", f"{options.build}/millrace", "ctl",
                               "sessions",
                               "--json", "--socket", proxy.folder / "admin"],
                              stdout=subprocess.DEVNULL) as listing:
            trips.append(longest_trip(*session, lambda: listing.poll() is None))
        assert listing.returncode == 0
    return summary(trips)


def time_listings(options):
    pool = pool_of(options.build, 1, "", 'admin_socket = "FOLDER/admin";')
    with running(pool, options.cpus[0]) as proxy, sessions_through(proxy, SESSIONS) as sessions:
        times = []
        for _ in range(options.rounds):
            start = time.monotonic()
            assert len(ask(proxy, "sessions")["sessions"]) == SESSIONS
            times.append(time.monotonic() - start)
        print(f"| A listing of {SESSIONS} sessions | {summary(times)} |")
        print("| The slowest message during one, with the control thread on the worker's CPU | "
              f"{trips_during_listings(options, proxy, sessions[0])} |")
        os.sched_setaffinity(proxy.pid, {options.cpus[1]})
        os.sched_setscheduler(proxy.pid, os.SCHED_IDLE, os.sched_param(0))
        print("| The same, with it on another | "
              f"{trips_during_listings(options, proxy, sessions[0])} |")


def run(options):
    compare(options, {
        name: pool_of(options.build, 1, "", f'admin_socket = "off"; access_log = "{place}";')
        for name, place in {"no log": "off", "access log to a file": "FOLDER/access.log"}.items()
    }, {"a session per request": "connect:200:50"})
    print("\n| Request | Time |\n|---|---|")
    time_scrapes(options)
    time_listings(options)
