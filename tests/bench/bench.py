"""Work per second of proxy CPU, beside HAProxy and nginx. docs/performance.md has the method."""
import argparse
import contextlib
import json
import os
import pathlib
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

# name: mode, bytes a message (or a write), sessions
WORKLOADS = {
    "96 B, 200 sessions": "exchange:96:200",
    "300 B, 2,000 sessions": "exchange:300:2000",
    "24 kB, 48 sessions": "exchange:24000:48",
    "bulk download, 4 flows": "download:262144:4",
    "bulk upload, 4 flows": "upload:262144:4",
    "a session per request": "connect:200:50",
}

HAPROXY = """
global
  nbthread 1
  maxconn 6000
  {tuning}
defaults
  mode tcp
  timeout connect 5s
  timeout client 1h
  timeout server 1h
  {options}
listen bench
  bind 127.0.0.1:{port}
  server one 127.0.0.1:{backend}
"""
HAPROXY_TUNED_OPTIONS = "\n  ".join(
    "option " + name
    for name in ["splice-request", "splice-response", "tcp-smart-accept", "tcp-smart-connect"])

NGINX = """
load_module {module};
daemon off;
worker_processes 1;
worker_rlimit_nofile 16384;
pid {folder}/nginx.pid;
events {{ worker_connections 16000; }}
stream {{ server {{ listen 127.0.0.1:{port} backlog=4096; proxy_pass 127.0.0.1:{backend}; }} }}
"""

MILLRACE = """
engine = "{engine}";
admin_socket = "off";
listeners = {{ bench = {{ bind = "127.0.0.1:{port}"; pool = "bench"; }}; }};
pools = {{ bench = {{ backends = "127.0.0.1:{backend}"; }}; }};
"""


MILLRACE_ROUTES = """
admin_socket = "off";
listeners = {{ bench = {{ bind = "127.0.0.1:{port}"; {rules} routes = ({routes}); }}; }};
pools = {{ {pools} }};
"""


def many_routes(build, folder):
    """One route, and 10,000 with a pool each behind 100,000 prefixes that surround the clients."""
    prefixes = pathlib.Path(folder, "prefixes")
    prefixes.write_text("".join(f"127.{n >> 9}.{n >> 1 & 255}.{128 + n % 2 * 64}/26\n"
                                for n in random.sample(range(1 << 17), 100000)))

    def contestant(names, rules):
        def render(port, backend, **_):
            routes = [f'{{ sni = "{name}"; pool = "pool-{n}"; }}' for n, name in enumerate(names)]
            pools = [f'pool-{n} = {{ backends = "127.0.0.1:{backend}"; }};'
                     for n in range(len(names))]
            return MILLRACE_ROUTES.format(port=port, rules=rules, routes=",\n".join(routes),
                                          pools="\n".join(pools))
        return [f"{build}/millrace", "-c"], render
    return {"1 route": contestant(["*.bench.test"], ""),
            "10,000 routes, 100,000 prefixes": contestant(
                [f"h{n:04}.bench.test" for n in range(10000)], f'deny_file = "{prefixes}";')}


def find_program(name):
    return os.environ.get(name.upper()) or shutil.which(
        name, path=os.environ["PATH"] + ":/usr/sbin")


def contestants(build):
    """name: the command before the config's path, and a function that gives the config."""
    haproxy = [find_program("haproxy"), "-db", "-f"]
    nginx = [find_program("nginx"), "-e", "stderr", "-c"]
    millrace = [f"{build}/millrace", "-c"]
    module = os.environ.get("NGINX_STREAM", "/usr/lib/nginx/modules/ngx_stream_module.so")
    return {
        "HAProxy": (haproxy, partial(HAPROXY.format, tuning="", options="")),
        "HAProxy, tuned": (haproxy, partial(HAPROXY.format, tuning="tune.pipesize 1048576",
                                            options=HAPROXY_TUNED_OPTIONS)),
        "nginx": (nginx, partial(NGINX.format, module=module)),
        "millrace": (millrace, partial(MILLRACE.format, engine="auto")),
        "millrace, epoll": (millrace, partial(MILLRACE.format, engine="epoll")),
    }


def free_ports():
    """Below the ephemeral range, where the load's own connections cannot take them."""
    for port in range(14000, 15000):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            probe.close()
            yield port


def wait_until_listening(process, port, log):
    deadline = time.monotonic() + 10
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.005)
    sys.exit(f"{process.args} did not start:\n{log.read_text()}")


@contextlib.contextmanager
def running(contestant, cpu, port, backend):
    """Gives the two ports, and how long the proxy took to listen."""
    command, render = contestant
    with tempfile.TemporaryDirectory() as folder:
        config, log = pathlib.Path(folder, "config"), pathlib.Path(folder, "log")
        config.write_text(render(port=port, backend=backend, folder=folder))
        # The start-up probe ends here, so that the proxy does not retry it into the first round.
        with socket.create_server(("127.0.0.1", backend)) as server, log.open("w") as output:
            start = time.monotonic()
            process = subprocess.Popen(["taskset", "-c", str(cpu), *command, config],
                                       stdout=output, stderr=output)
            server.settimeout(0.5)
            wait_until_listening(process, port, log)
            start_up = time.monotonic() - start
            with contextlib.suppress(TimeoutError):
                server.accept()[0].close()
        try:
            yield (port, backend), start_up
        finally:
            process.terminate()
            process.wait()


def wait_until_quiet(cpu):
    """Waits out the clean-up of the last round, which belongs to neither."""
    def idle_ticks():
        lines = pathlib.Path("/proc/stat").read_text().splitlines()
        return sum(map(int, next(x for x in lines if x.startswith(f"cpu{cpu} ")).split()[4:6]))
    for _ in range(100):
        before = idle_ticks()
        time.sleep(0.05)
        if idle_ticks() - before >= 0.04 * os.sysconf("SC_CLK_TCK"):
            return


def measure(options, workload, ports, proxy_cpu, load_cpu):
    wait_until_quiet(proxy_cpu)
    arguments = [*workload.split(":"), *ports, options.milliseconds, proxy_cpu]
    result = json.loads(subprocess.run(
        ["taskset", "-c", str(load_cpu), f"{options.build}/loadgen", *map(str, arguments)],
        stdout=subprocess.PIPE, check=True, timeout=60 + options.milliseconds / 1000).stdout)
    return result["work"] / result["busy"]


def summarise(workload, rates):
    """The first contestant's median rate, and each one's ratio to it, round by round."""
    baseline, *others = rates.values()
    rate = statistics.median(baseline)
    cells = [f"{rate / 1e9:.2f} GB/s" if "load:" in workload else f"{rate / 1e3:.1f}k/s"]
    for series in others:
        low, median, high = statistics.quantiles(
            [ours / theirs for ours, theirs in zip(series, baseline)], method="inclusive")
        cells.append(f"{median:.2f} ({low:.2f}-{high:.2f})")
    return cells


def compare(options, specs, workloads, ports, cpus):
    """Prints one table."""
    with contextlib.ExitStack() as stack:
        proxies = {name: stack.enter_context(running(spec, cpus[0], next(ports), next(ports)))
                   for name, spec in specs.items()}
        print("\n| Workload | " + " | ".join(proxies) + " |\n|---" + "|---" * len(proxies) + "|")
        for title, workload in workloads.items():
            rates = {name: [] for name in proxies}
            for _ in range(options.rounds):
                for name in random.sample(list(proxies), len(proxies)):
                    rates[name].append(measure(options, workload, proxies[name][0], *cpus))
            print("| " + " | ".join([title, *summarise(workload, rates)]) + " |", flush=True)
        print("| Start-up | " + " | ".join(f"{s:.2f} s" for _, s in proxies.values()) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", default="build")
    parser.add_argument("--rounds", type=int, default=9, help="at least 2")
    parser.add_argument("--milliseconds", type=int, default=700, help="measured in each round")
    parser.add_argument("--only", choices=["peers", "routes"], help="one of the two tables")
    parser.add_argument("workloads", nargs="*", metavar="MODE:SIZE:SESSIONS")
    options = parser.parse_args()
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        sys.exit("the benchmark needs two CPUs: one for the proxy and one for the load")
    proxy_cpu, load_cpu = cpus[0], cpus[-1]
    os.sched_setaffinity(0, {load_cpu})

    for command in [[find_program("haproxy"), "-v"], [find_program("nginx"), "-v"],
                    ["uname", "-sr"]]:
        print(subprocess.check_output(command, stderr=subprocess.STDOUT, text=True).splitlines()[0])
    ports, cpus = free_ports(), (proxy_cpu, load_cpu)
    if options.only != "routes":
        compare(options, contestants(options.build),
                {workload: workload for workload in options.workloads} or WORKLOADS, ports, cpus)
    if options.only != "peers":
        with tempfile.TemporaryDirectory() as folder:
            compare(options, many_routes(options.build, folder),
                    {"a session per ClientHello": "named:200:50"}, ports, cpus)


if __name__ == "__main__":
    main()
