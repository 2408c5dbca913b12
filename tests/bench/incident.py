"""Times the commands for an incident, with many clients and as many sessions as descriptors allow.

It also runs by itself, with --build and --rounds."""
import argparse
import contextlib
import ipaddress
import os
import pathlib
import resource
import socket
import time

from backends import pool_of
from rig import (backend_server, format_ratio, measure, print_heading, print_row, running,
                 take_turns)
from watching import ask, summary

BANNED = ipaddress.ip_address("127.64.0.1")
SERVED = ipaddress.ip_address("127.128.0.1")
CLIENTS = 100000
BACKENDS = 16  # for enough local ports
SPARE_DESCRIPTORS = 200


def connect_from(address, proxy):
    return socket.create_connection(("127.0.0.1", proxy.ports[0]), 20, (str(address), 0))


def timed(proxy, *words):
    start = time.monotonic()
    reply = ask(proxy, *words)
    assert "error" not in reply and "stalled_workers" not in reply, reply
    return time.monotonic() - start


def resident_kib(proxy):
    return int(pathlib.Path(f"/proc/{proxy.pid}/statm").read_text().split()[1]) * 4


def compare_new_sessions(options, proxies):
    def rate_of(name):
        port, backend = proxies[name].ports
        return measure(options, "connect:200:50", ("127.0.0.1", port), backend)["per_cpu"]
    without, beside = take_turns(options, proxies, rate_of).values()
    print_row("New sessions per CPU-second beside those bans, against none",
              format_ratio(beside, without))


def knock(proxy):
    """Each banned client connects once, and is reset."""
    before = resident_kib(proxy)
    for number in range(CLIENTS):
        with contextlib.suppress(ConnectionResetError):
            with connect_from(BANNED + number, proxy) as client:
                client.recv(1)
    print_row(f"Memory that {CLIENTS} refused clients add", f"{resident_kib(proxy) - before} KiB")


def time_commands(options, proxy, count):
    for words in [["clients"], ["clients", "sort=bytes", "limit=1000"], ["bans"], ["sessions"],
                  ["sessions", "limit=50"], ["sessions", "sort=queued", "limit=50"],
                  ["sessions", "outgoing_port=1"], ["ban", str(BANNED)]]:
        print_row(f"`{' '.join(words)}`, with {count} sessions",
                  summary([timed(proxy, *words) for _ in range(options.rounds)]))
    print_row("`unban`", summary([timed(proxy, "unban", str(BANNED + number))
                                  for number in range(options.rounds)]))
    print_row(f"A ban that ends all {count} sessions",
              summary([timed(proxy, "ban", "127.128.0.0/9")]))


def run(options):
    pool = pool_of(options.build, BACKENDS, "",
                   'admin_socket = "FOLDER/admin"; log_level = "warn";')
    print_heading("During an incident", "Result")
    with running(pool, options.cpus[0]) as proxy, contextlib.ExitStack() as stack:
        print_row(f"Each of {CLIENTS} bans",
                  summary([timed(proxy, "ban", str(BANNED + number)) for number in range(CLIENTS)]))
        with running(pool, options.cpus[0]) as without:
            compare_new_sessions(options, {"without": without, "beside": proxy})
        knock(proxy)
        ours = (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_DESCRIPTORS) // 2
        count = min(ask(proxy, "status")["max_connections"], ours, CLIENTS)
        with backend_server(proxy.ports[1]) as server:
            server.settimeout(20)
            for number in range(count):
                stack.enter_context(connect_from(SERVED + number, proxy))
                stack.enter_context(server.accept()[0])
        time_commands(options, proxy, count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", default="build")
    parser.add_argument("--rounds", type=int, default=9, help="at least 2")
    allowed = sorted(os.sched_getaffinity(0))
    parser.set_defaults(cpus=(allowed[0], allowed[-1]), milliseconds=700)
    os.sched_setaffinity(0, allowed[-1:])
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    run(parser.parse_args())
