"""How start, reload and takeover grow with the number of addresses, and SRV with its targets."""
import contextlib
import pathlib
import statistics
import subprocess
import tempfile
import time

from rig import free_port, print_heading, print_row
from watching import ask

ADDRESSES = [250, 1000, 4000]
TARGETS = [250, 500, 1000, 2000]  # one DNS reply holds few more


def host(number):
    return f"127.1.{number // 250}.{1 + number % 250}"


def milliseconds(series):
    return f"{statistics.median(series) * 1000:.0f} ms"


def wait_for_line(process, text):
    if not any(text in line for line in process.stderr):
        raise SystemExit(f"{process.args} did not start")


@contextlib.contextmanager
def started(command, folder, ready_text=" ready: "):
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.folder = folder
            wait_for_line(process, ready_text)
            yield process
        finally:
            process.kill()


def write_config(options, folder, text):
    """Returns the command that runs it."""
    (folder / "config").write_text(f'admin_socket = "{folder}/admin"; {text}')
    return [f"{options.build}/millrace", "-c", folder / "config"]


def time_addresses(options, folder, count):
    """Each address has a listener and a pool of its own, and all have the same port."""
    port = free_port()
    command = write_config(options, folder, "workers = 2; listeners = {" + "\n".join(
        f'at{n} = {{ bind = "{host(n)}:{port}"; pool = {{ backends = "{host(n)}:9"; }}; }};'
        for n in range(count)) + "};")
    marks = [time.monotonic()]
    with started(command, folder) as old:
        marks.append(time.monotonic())
        assert "error" not in ask(old, "reload")
        marks.append(time.monotonic())
        with started([*command, "--takeover"], folder):
            assert old.wait() == 0
            marks.append(time.monotonic())
    return [end - start for start, end in zip(marks, marks[1:])]


def cpu_seconds(process):
    """Of the control thread."""
    return int(pathlib.Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9


def time_targets(options, folder, count):
    """CPU time until all have resolved, and then for each second."""
    port = free_port()
    (folder / "zone").write_text("".join(
        f"host-record=t{n}.test,{host(n)}\nsrv-host=_a._tcp.test,t{n}.test,9\n"
        for n in range(count)))
    command = write_config(options, folder, f"""
        workers = 1; dns_servers = "127.0.0.1:{port}"; dns_family = "ipv4";
        listeners = {{ bench = {{ bind = "127.0.0.1:{free_port()}";
                                  pool = {{ backends = "srv:_a._tcp.test"; }}; }}; }};""")
    dnsmasq = ["/usr/sbin/dnsmasq", "--keep-in-foreground", f"--conf-file={folder}/zone",
               "--pid-file=", "--log-facility=-", "--no-resolv", "--no-hosts", "--bind-interfaces",
               "--listen-address=127.0.0.1", f"--port={port}", "--local=/#/", "--local-ttl=1"]
    with started(dnsmasq, folder, "started"), started(command, folder) as proxy:
        for _ in range(1000):
            time.sleep(0.05)
            first = cpu_seconds(proxy)
            if len(ask(proxy, "status")["pools"][0]["backends"]) == count:
                break
        else:
            raise SystemExit(f"{count} targets did not resolve")
        before = cpu_seconds(proxy)
        time.sleep(3)  # that is measured
        return first, (cpu_seconds(proxy) - before) / 3


def print_table(options, heading, measure, counts):
    print_heading(*heading)
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            rounds = [measure(options, pathlib.Path(folder), count)
                      for _ in range(min(options.rounds, 3))]
        print_row(f"{count:,}", *map(milliseconds, zip(*rounds)))


def run(options):
    print_table(options, ["Addresses", "Start", "Reload", "Takeover"], time_addresses, ADDRESSES)
    print_table(options, ["SRV targets", "CPU until all resolve", "CPU a second, at a TTL of 1 s"],
                time_targets, TARGETS)
