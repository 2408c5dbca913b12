"""Beside HAProxy, nginx and a direct connection."""
import contextlib
import statistics
import subprocess

import contestants
import records
from rig import (format_rate, format_ratio, free_port, load_command, measure, print_heading,
                 print_row, running, take_turns)

# name: mode, bytes a message (or a write), sessions, and perhaps a fixed rate
LASTING_SESSIONS = {
    "96 B, 200 sessions": "exchange:96:200",
    "300 B, 2,000 sessions": "exchange:300:2000",
    "4 kB, 100 sessions": "exchange:4000:100",
    "24 kB, 48 sessions": "exchange:24000:48",
    "64 kB, 16 sessions": "exchange:64000:16",
    "download, 1 flow": "download:262144:1",
    "upload, 4 flows": "upload:262144:4",
}
COSTS = {
    **LASTING_SESSIONS,
    "download, 100 flows": "download:262144:100",
    "a session per request": "connect:200:50",
    "the same by SNI": "named:200:50",
    "the same after PROXY": "proxied:200:50",
    "200 B at 10,000 a second": "exchange:200:100:10000",
}
LATENCIES = {
    "one lone session": "exchange:64:1",
    "10,000 requests a second": "exchange:200:100:10000",
    "2,000 a second beside 8 downloads": "exchange:200:50:2000+download:262144:8",
    "100 B beside 16 downloads that fill the worker": "exchange:100:1:150+flood:1048576:16",
    "4 kB beside 200 such": "exchange:4000:1:150+flood:1048576:200",
}
LISTENERS = {"named": contestants.BY_NAME, "proxied": contestants.AFTER_HEADER,
             "rsa": contestants.RSA, "origin": contestants.ORIGIN}
DIRECT = "direct"


@contextlib.contextmanager
def background(options, workload, ip, port, backend):
    """It gets the load's CPU only when the measured generator does not want it."""
    command = load_command(options, workload, options.network, (ip, port), backend,
                           options.milliseconds + 200)
    with subprocess.Popen(["chrt", "--idle", "0", *command], stdout=subprocess.DEVNULL) as process:
        yield
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def turn(options, workload, ip, port, backend):
    measured, _, beside = workload.partition("+")
    second = contestants.SECOND
    with background(options, beside, ip, port + second, backend + second
                    ) if beside else contextlib.nullcontext():
        port += LISTENERS.get(measured.split(":")[0].split("/")[-1], contestants.PLAIN)
        return measure(options, measured, (ip, port), backend, options.network)


def play(options, targets, title, workload):
    results = take_turns(options, targets, lambda name: turn(options, workload, *targets[name]))
    records.append(options, title, workload, results)
    for name, turns in results.items():
        if errors := sum(result["errors"] for result in turns):
            print(f"{name}: {errors} streams were cut")
    return results


def print_costs(options, targets, peers, workloads):
    own = [name for name in targets if name not in peers]
    print_heading("Work per CPU-second", *targets, *(f"{name} / best peer" for name in own))
    for title, workload in workloads.items():
        rates = {name: [result["per_cpu"] for result in turns]
                 for name, turns in play(options, targets, title, workload).items()}
        medians = {name: statistics.median(series) for name, series in rates.items()}
        best = rates[max(peers, key=medians.get)]
        print_row(title, *(format_rate(workload, median) for median in medians.values()),
                  *(format_ratio(rates[name], best) for name in own))


def print_latencies(options, targets, workloads):
    print_heading("Latency in µs, p50 / p99", *targets)
    for title, workload in workloads.items():
        print_row(title, *(
            " / ".join(f"{statistics.median(result[key] for result in turns) * 1e6:.0f}"
                       for key in ["p50", "p99"])
            for turns in play(options, targets, title, workload).values()))


@contextlib.contextmanager
def lined_up(options, peers=None, own=None):
    """Gives each contestant's address and backend port, and the names of the peers."""
    network = options.network
    peers = peers or contestants.peers(network)
    specs = {**peers, **(own or contestants.own(options.build, network, options.also))}
    with contextlib.ExitStack() as stack:
        yield {name: (network.proxy_ip,
                      *stack.enter_context(running(spec, options.cpus[0], network)).ports)
               for name, spec in specs.items() if name not in options.without
               }, [name for name in peers if name not in options.without]


def print_versions():
    for name in ["haproxy", "nginx"]:
        print(subprocess.check_output([contestants.find_program(name), "-v"], text=True,
                                      stderr=subprocess.STDOUT).splitlines()[0])


def run(options):
    print_versions()
    chosen = {workload: workload for workload in options.workloads}
    with lined_up(options) as (targets, peers):
        if not options.latency:
            print_costs(options, targets, peers, chosen or COSTS)
        if options.latency or not chosen:
            port = free_port()
            print_latencies(options, {DIRECT: (options.network.load_ip, port, port), **targets},
                            chosen or LATENCIES)
