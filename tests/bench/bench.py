"""Work per second of proxy CPU, and other costs. docs/performance.md has the method."""
import argparse
import contextlib
import os
import resource
import sys

import backends
import changes
import fast_path
import incident
import memory
import network
import other_tools
import peers
import pressure
import routes
import scale
import tls
import watching

PARTS = {module.__name__: module for module in [
    peers, tls, fast_path, other_tools, pressure, memory, routes, backends, watching, changes,
    incident, scale]}
TURNS = 9, 700  # rounds and milliseconds, unless a part has TURNS of its own


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", default="build")
    parser.add_argument("--rounds", type=int, help="at least 2")
    parser.add_argument("--milliseconds", type=int, help="measured in each round")
    parser.add_argument("--only", choices=PARTS, help="one part")
    parser.add_argument("--veth", action="store_true", help="the peers part, across veth; as root")
    parser.add_argument("--csv", help="to append to; by default bench.csv in the build folder")
    parser.add_argument("--latency", action="store_true", help="beside the peers, only that")
    parser.add_argument("--also", nargs=3, action="append", default=[],
                        metavar=("NAME", "PROGRAM", "SETTINGS"), help="one more millrace")
    parser.add_argument("--without", action="append", default=[], metavar="NAME")
    parser.add_argument("workloads", nargs="*", metavar="MODE:SIZE:SESSIONS[:RATE][+BESIDE]",
                        help="for the tls part, also any piece of a row's name")
    options = parser.parse_args()
    options.csv = options.csv or f"{options.build}/bench.csv"
    if options.veth:
        options.only = "peers"
        network.isolate()
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        sys.exit("the benchmark needs two CPUs: one for the proxy and one for the load")
    options.cpus = cpus[0], cpus[-1]
    os.sched_setaffinity(0, {cpus[-1]})
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)

    print(os.uname().sysname, os.uname().release)
    with network.veth() if options.veth else contextlib.nullcontext(network.LOOPBACK) as between:
        options.network = between
        given = options.rounds, options.milliseconds
        for name in [options.only] if options.only else PARTS:
            options.rounds, options.milliseconds = (
                value or usual for value, usual in zip(given, getattr(PARTS[name], "TURNS", TURNS)))
            PARTS[name].run(options)


if __name__ == "__main__":
    main()
