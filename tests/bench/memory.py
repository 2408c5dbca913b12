"""Resident memory before, with and after many idle sessions."""
import contextlib
import pathlib
import re
import time

import contestants
from rig import print_heading, print_row, running
from watching import sessions_through

HALF = 2500
SETTLING_S = 2.5  # part of what is measured


def resident(pid):
    """For nginx, of its worker."""
    children = pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    status = pathlib.Path(f"/proc/{pid}/status").read_text()
    return resident(children[0]) if children else int(re.search(r"VmRSS:\s*(\d+)", status)[1]) << 10


@contextlib.contextmanager
def idle_after_one_exchange(proxy, count, **how):
    with sessions_through(proxy, count, **how) as sessions:
        for client, server in sessions:
            for sender, receiver in [(client, server), (server, client)]:
                sender.sendall(b"x")
                receiver.recv(1)
        yield


def mebibytes(size):
    return f"{size / 2**20:.1f} MiB"


def print_sizes(options, specs, half, **how):
    print_heading("Memory", "At rest", f"With {2 * half:,} idle sessions",
                  f"Each of the last {half:,}", "After them")
    for name, spec in specs.items():
        with running(spec, options.cpus[0]) as proxy:
            sizes = [resident(proxy.pid)]
            with contextlib.ExitStack() as stack:
                for _ in range(2):
                    stack.enter_context(idle_after_one_exchange(proxy, half, **how))
                    sizes.append(resident(proxy.pid))
            time.sleep(SETTLING_S)
            print_row(name, mebibytes(sizes[0]), mebibytes(sizes[2]),
                      f"{(sizes[2] - sizes[1]) / half:,.0f} B", mebibytes(resident(proxy.pid)))


def run(options):
    print_sizes(options, {**contestants.peers(options.network),
                          **contestants.own(options.build, options.network)}, HALF)
