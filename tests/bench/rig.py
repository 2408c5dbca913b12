"""Starts proxies, loads them in turns, and prints their ratios."""
import contextlib
import json
import os
import pathlib
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time

from network import LOOPBACK, visiting

PORTS_IN_A_ROW = 4


def free_ports():
    """The first of a few in a row, below the range that the load's connections use."""
    for first in range(14000, 18000, PORTS_IN_A_ROW):
        with contextlib.suppress(OSError):
            for port in range(first, first + PORTS_IN_A_ROW):
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
            yield first


free_port = free_ports().__next__


def backend_server(port, network=LOOPBACK):
    """On every address of the load's device."""
    server = socket.socket()
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, network.device.encode())
    server.bind(("", port))
    server.listen(8192)
    return server


def wait_until_listening(process, address, log):
    deadline = time.monotonic() + 10
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(address):
            return
        time.sleep(0.005)
    sys.exit(f"{process.args} did not start:\n{log.read_text()}")


@contextlib.contextmanager
def running(contestant, cpu, network=LOOPBACK, backend_namespace=None):
    """Gives the process, with its `ports`, its `folder` and the time of its `start_up`."""
    command, render = contestant
    port, backend = free_port(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        config, log = pathlib.Path(folder, "config"), pathlib.Path(folder, "log")
        config.write_text(render(port=port, backend=backend, folder=folder))
        # The start-up probe ends here, so that the proxy does not retry it into the first round.
        with visiting(backend_namespace) if backend_namespace else contextlib.nullcontext():
            server = backend_server(backend, network)
        with server, log.open("w") as output:
            start = time.monotonic()
            process = subprocess.Popen(
                [*network.enter, "taskset", "-c", str(cpu), *command, config],
                stdout=output, stderr=output)
            server.settimeout(0.5)
            wait_until_listening(process, (network.proxy_ip, port), log)
            process.ports, process.folder = (port, backend), pathlib.Path(folder)
            process.start_up = time.monotonic() - start
            with contextlib.suppress(TimeoutError):
                server.accept()[0].close()
        try:
            yield process
        finally:
            process.terminate()
            process.wait()


def idle_seconds(cpu):
    lines = pathlib.Path("/proc/stat").read_text().splitlines()
    ticks = next(line for line in lines if line.startswith(f"cpu{cpu} ")).split()[4:6]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def wait_until_quiet(cpu):
    """Waits out the clean-up of the last round, which belongs to neither."""
    for _ in range(100):
        before = idle_seconds(cpu)
        time.sleep(0.04)
        if idle_seconds(cpu) - before > 0.025:
            return


def load_command(options, workload, network, address, backend, milliseconds):
    mode, size, sessions, rate = (workload + ":0").split(":")[:4]
    proxy_cpu, load_cpu = options.cpus
    return [str(word) for word in [
        "taskset", "-c", load_cpu, f"{options.build}/loadgen", mode, size, sessions, rate, *address,
        network.device, backend, milliseconds, proxy_cpu]]


def measure(options, workload, address, backend, network=LOOPBACK):
    """The load generator's figures, with `per_cpu`, the work for a second of the proxy's CPU."""
    result = json.loads(subprocess.check_output(
        load_command(options, workload, network, address, backend, options.milliseconds),
        timeout=60 + options.milliseconds / 1000))
    return {**result, "per_cpu": result["work"] / max(result["busy"], 0.001)}


def take_turns(options, names, turn):
    """name: the results of its turns, round by round."""
    results = {name: [] for name in names}
    for _ in range(options.rounds):
        for name in random.sample(list(names), len(names)):
            wait_until_quiet(options.cpus[0])
            results[name].append(turn(name))
    return results


def ratio_of(ours, theirs):
    """The first quartile, median and third quartile of two series' ratio, round by round."""
    return statistics.quantiles([a / b for a, b in zip(ours, theirs)], method="inclusive")


def format_ratio(ours, theirs):
    low, median, high = ratio_of(ours, theirs)
    return f"{median:.2f} ({low:.2f}-{high:.2f})"


def format_rate(workload, rate):
    is_bulk = workload.startswith(("download", "upload", "flood"))
    return f"{rate / 1e9:.2f} GB/s" if is_bulk else f"{rate / 1e3:.{1 + (rate < 5e3)}f}k/s"


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def compare(options, specs, workloads, heading=True):
    """Prints a row for each workload, and returns how long each proxy took to listen."""
    def rate_of(proxy, workload):
        result = measure(options, workload, ("127.0.0.1", proxy.ports[0]), proxy.ports[1])
        if result["errors"]:
            sys.exit(f"{result['errors']} streams were cut in {workload}")
        return result["per_cpu"]

    with contextlib.ExitStack() as stack:
        proxies = {name: stack.enter_context(running(spec, options.cpus[0]))
                   for name, spec in specs.items()}
        if heading:
            print_heading("Workload", *proxies)
        for title, workload in workloads.items():
            baseline, *others = take_turns(
                options, proxies, lambda name: rate_of(proxies[name], workload)).values()
            print_row(title, format_rate(workload, statistics.median(baseline)),
                      *(format_ratio(series, baseline) for series in others))
        return [proxy.start_up for proxy in proxies.values()]
