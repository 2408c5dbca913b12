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


def find_program(name):
    return os.environ.get(name.upper()) or shutil.which(
        name, path=os.environ["PATH"] + ":/usr/sbin")


def contestants(build):
    """name: the command before the config's path, the config, and its values."""
    haproxy = [find_program("haproxy"), "-db", "-f"]
    nginx = [find_program("nginx"), "-e", "stderr", "-c"]
    millrace = [f"{build}/millrace", "-c"]
    module = os.environ.get("NGINX_STREAM", "/usr/lib/nginx/modules/ngx_stream_module.so")
    return {
        "HAProxy": (haproxy, HAPROXY, {"tuning": "", "options": ""}),
        "HAProxy, tuned": (haproxy, HAPROXY,
                           {"tuning": "tune.pipesize 1048576", "options": HAPROXY_TUNED_OPTIONS}),
        "nginx": (nginx, NGINX, {"module": module}),
        "millrace": (millrace, MILLRACE, {"engine": "auto"}),
        "millrace, epoll": (millrace, MILLRACE, {"engine": "epoll"}),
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
        time.sleep(0.02)
    sys.exit(f"{process.args} did not start:\n{log.read_text()}")


@contextlib.contextmanager
def running(contestant, cpu, port, backend):
    command, template, values = contestant
    with tempfile.TemporaryDirectory() as folder:
        config, log = pathlib.Path(folder, "config"), pathlib.Path(folder, "log")
        config.write_text(template.format(port=port, backend=backend, folder=folder, **values))
        # The start-up probe ends here, so that the proxy does not retry it into the first round.
        with socket.create_server(("127.0.0.1", backend)) as server, log.open("w") as output:
            process = subprocess.Popen(["taskset", "-c", str(cpu), *command, config],
                                       stdout=output, stderr=output)
            server.settimeout(0.5)
            wait_until_listening(process, port, log)
            with contextlib.suppress(TimeoutError):
                server.accept()[0].close()
        try:
            yield port, backend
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", default="build")
    parser.add_argument("--rounds", type=int, default=9, help="at least 2")
    parser.add_argument("--milliseconds", type=int, default=700, help="measured in each round")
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
    ports = free_ports()
    with contextlib.ExitStack() as stack:
        proxies = {name: stack.enter_context(running(spec, proxy_cpu, next(ports), next(ports)))
                   for name, spec in contestants(options.build).items()}
        print("\n| Workload | " + " | ".join(proxies) + " |\n|---" + "|---" * len(proxies) + "|")
        for title, workload in ({w: w for w in options.workloads} or WORKLOADS).items():
            rates = {name: [] for name in proxies}
            for _ in range(options.rounds):
                for name in random.sample(list(proxies), len(proxies)):
                    rates[name].append(
                        measure(options, workload, proxies[name], proxy_cpu, load_cpu))
            print("| " + " | ".join([title, *summarise(workload, rates)]) + " |", flush=True)


if __name__ == "__main__":
    main()
