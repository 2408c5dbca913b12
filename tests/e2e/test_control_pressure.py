"""The admin socket and the status port with large replies, little memory and slow clients."""
import contextlib
import http.client
import json
import pathlib
import re
import socket
import threading

import pytest

from harness import (PATIENCE, eventually, free_port, frozen, in_background, output_of,
                     read_exactly, read_to_end, send_and_finish)
from servers import Dnsmasq

MIB = 1 << 20
SCRAPE = b"GET /metrics HTTP/1.1\r\n\r\n"


def pools(backends_by_pool):
    """A config's body. Each backend is a name and a port."""
    def listed(backends):
        return ",".join(f'{{ name = "{name}"; address = "127.0.0.1:{port}"; }}'
                        for name, port in backends)
    text = "\n".join(f"{pool} = {{ backends = ({listed(backends)}); }};"
                     for pool, backends in backends_by_pool.items())
    return f"""listeners = {{ main = {{ bind = "127.0.0.1:{{port}}";
                                        pool = "{min(backends_by_pool)}"; }}; }};
               pools = {{ {text} }};"""


def small_pools(numbers):
    return pools({f"p{number}": [("a", 1)] for number in numbers})


def numbered(count):
    """Their ports stay below those that a listener may get, which would be a loop."""
    return [(f"b{number}", number % 19999 + 1) for number in range(count)]


def begin_get(lab, proxy, path="/metrics"):
    """A response of which little more than the headers has left the proxy."""
    client = lab.connect(proxy.status_port, receive_buffer=4096)
    client.sendall(f"GET {path} HTTP/1.1\r\n\r\n".encode())
    response = lab.keep(http.client.HTTPResponse(client))
    response.begin()
    assert response.status == 200
    return response


def begin_command(lab, proxy, *words):
    """A connection on which the reply has begun."""
    client = lab.connect_unix(proxy.admin_path)
    client.sendall(json.dumps(words).encode() + b"\n")
    assert client.recv(1, socket.MSG_PEEK)
    return client


def series_of(text):
    """Their names and labels, of which none may come twice."""
    series = [line.rsplit(" ", 1)[0] for line in text.splitlines() if line[0] != "#"]
    assert text.endswith("\n") and len(series) == len(set(series))
    return series


def reload(lab, proxy, body):
    assert lab.reload(proxy, [], body=body, status_listen=f"127.0.0.1:{proxy.status_port}")


def peak_resident(proxy):
    status = pathlib.Path(f"/proc/{proxy.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def send_queues(proxy):
    """The kernel's memory for what the status port has yet to deliver."""
    listing = output_of("ss", "-tmnH", f"sport = :{proxy.status_port}").decode()
    return sum(map(int, re.findall(r"skmem:\(.*?,w(\d+)", listing)))


@pytest.mark.plain_build
def test_2000_pools_in_32_mib_are_served_to_slow_readers(cgroup, lab):
    inside = cgroup("memory", 32 * MIB)
    proxy = lab.start_watched([], body=small_pools(range(2000)), prefix=inside)
    scrapes = [begin_get(lab, proxy) for _ in range(31)]
    page = begin_get(lab, proxy, "/status.json")
    commands = [begin_command(lab, proxy, word) for word in ["status", "backend"] * 3]
    for way in [["--socket", proxy.admin_path], ["--status", f"127.0.0.1:{proxy.status_port}"]]:
        assert lab.run("probe", *way, prefix=inside).returncode == 0
    assert send_queues(proxy) < MIB
    reads = [in_background(response.read) for response in [scrapes[0], scrapes[-1], page]]
    reads += [in_background(read_to_end, client) for client in [commands[0], commands[-1]]]
    first, last, shown, (status, _), (backends, _) = [read.result() for read in reads]
    assert all(text.count(b"\nmillrace_backend_up{") == 2000 for text in [first, last])
    assert len(json.loads(shown)["pools"]) == len(json.loads(status)["pools"]) == 2000
    assert len(json.loads(backends)["backends"]) == 2000


@pytest.mark.plain_build
def test_ctl_in_32_mib_refuses_a_reply_that_would_get_the_proxy_killed(cgroup, lab):
    inside = cgroup("memory", 32 * MIB)
    proxy = lab.start([], body=small_pools(range(2000)), prefix=inside)
    for words in [["ctl", "status"], ["top"]]:
        result = lab.run(*words, "--socket", proxy.admin_path, prefix=inside)
        assert result.returncode == 1 and "too large for this cgroup" in result.stderr
    assert "p7" in lab.run("ctl", "backend", "p7/a", "--socket", proxy.admin_path,
                           prefix=inside).stdout


@pytest.mark.plain_build
def test_unread_listings_in_32_mib_are_refused_past_the_budget(cgroup, lab):
    """The sessions take most of the budget, and long names make a listing take 280 kB."""
    backend, name = lab.backend(), "n" * 120
    proxy = lab.start([], prefix=cgroup("memory", 32 * MIB), body=f"""
        listeners = {{ {name} = {{ bind = "127.0.0.1:{{port}}"; pool = "{name}"; }}; }};
        pools = {{ {name} = {{ backends = {{ name = "{name}"; address = "{backend.address}"; }};
        }}; }};""")
    for _ in range(480):
        lab.session(proxy, backend)
    unread = [begin_command(lab, proxy, "sessions") for _ in range(14)]
    assert "not enough memory to list 480" in json.loads(read_to_end(unread.pop())[0])["error"]
    assert len(json.loads(read_to_end(unread[0])[0])["sessions"]) == 480
    assert len(proxy.command("sessions", "limit=5")["sessions"]) == 5


@pytest.mark.plain_build
def test_replies_about_a_pool_of_20000_take_no_memory(lab):
    proxy = lab.start_watched([], body=pools({"main": numbered(20000)}))
    pathlib.Path(f"/proc/{proxy.process.pid}/clear_refs").write_text("5")  # resets the peak
    before = peak_resident(proxy)
    assert proxy.get("/metrics")[1].count("\nmillrace_backend_up{") == 20000
    assert len(proxy.backends()) == len(proxy.command("backend")["backends"]) == 20000
    assert peak_resident(proxy) - before < MIB


@pytest.mark.plain_build
def test_endless_short_headers_take_no_memory(lab):
    proxy = lab.start_watched([lab.backend()])
    before = peak_resident(proxy)
    for _ in range(30):
        with contextlib.suppress(ConnectionError):
            lab.connect(proxy.status_port).sendall(b"GET / HTTP/1.1\r\n" + b"a:\n" * 1300)
    assert proxy.get("/healthz")[0] == 200
    assert peak_resident(proxy) - before < MIB


def test_reload_within_a_reply_neither_repeats_nor_loses_a_pool(lab):
    proxy = lab.start_watched([], body=small_pools(range(1000)))
    scrape, page = begin_get(lab, proxy), begin_get(lab, proxy, "/status.json")
    command = begin_command(lab, proxy, "status")
    text = scrape.read(20000)
    kept = range(999, 0, -2)
    reload(lab, proxy, small_pools([*kept, *range(1000, 1100)]))
    text += scrape.read(20000)
    reload(lab, proxy, small_pools([*range(0, 1000, 2), *kept]))
    text += scrape.read()
    assert output_of("promtool", "check", "metrics", input=text) == b""
    series = set(series_of(text.decode()))
    for metric in re.findall(r"# TYPE (millrace_pool_\w+) gauge", text.decode()):
        assert all(f'{metric}{{pool="p{number}"}}' in series for number in kept)
    for status in json.load(page), json.loads(read_to_end(command)[0]):
        names = [pool["name"] for pool in status["pools"]]
        assert len(names) == len(set(names)) and {f"p{number}" for number in kept} <= set(names)


def test_backends_that_swap_names_or_lose_their_pool_within_a_reply(lab):
    backends = numbered(6000)
    proxy = lab.start_watched([], body=pools({"main": backends}))
    scrape, listing = begin_get(lab, proxy), begin_command(lab, proxy, "backend")
    status = begin_command(lab, proxy, "status")
    text = scrape.read(30000)
    reload(lab, proxy, pools({"main": [(name, 6001 - port) for name, port in backends]}))
    series_of((text + scrape.read()).decode())
    names = [row["name"] for row in json.loads(read_to_end(listing)[0])["backends"]]
    assert len(names) == len(set(names))
    reload(lab, proxy, small_pools([0]))
    assert [pool["name"] for pool in json.loads(read_to_end(status)[0])["pools"]] == ["main"]


def test_discovery_within_a_reply_neither_repeats_nor_loses_a_backend(lab):
    def hosts(numbers):
        return "".join(f"127.0.1.{number} app.test\n" for number in numbers)
    dns = Dnsmasq(lab, free_port(), hosts(range(1, 201)))
    proxy = lab.start(["app.test:1"], dns_servers=dns.address)
    eventually(lambda: len(proxy.backends()) == 200)
    command = begin_command(lab, proxy, "status")
    start = read_exactly(command, 20000)
    dns.set_hosts(hosts(range(2, 201, 2)))
    eventually(lambda: len(proxy.backends()) == 100)
    listed = [backend["address"] for backend in
              json.loads(start + read_to_end(command)[0])["pools"][0]["backends"]]
    assert len(listed) == len(set(listed))
    assert {backend["address"] for backend in proxy.backends()} <= set(listed)


@pytest.mark.parametrize("ending", ["takeover", "shutdown"])
def test_cut_reply_never_looks_whole(lab, ending):
    proxy = lab.start_watched([], body=small_pools(range(1000)))
    scrape, command = begin_get(lab, proxy), begin_command(lab, proxy, "status")
    old_client = lab.connect(proxy.status_port, receive_buffer=4096)
    old_client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
    read_exactly(old_client, 1000)
    if ending == "takeover":
        lab.take_over(proxy)
    else:
        proxy.stop()
    with pytest.raises((ConnectionResetError, http.client.IncompleteRead)):
        scrape.read()
    assert read_to_end(old_client)[1] == "reset"
    assert b"\n" not in read_to_end(command)[0]


def test_http_1_0_head_and_half_close(lab):
    proxy = lab.start_watched([], body=small_pools(range(300)))
    expected = series_of(proxy.get("/metrics")[1])

    def fetch(request):
        client = lab.connect(proxy.status_port)
        send_and_finish(client, request)
        reply, ending = read_to_end(client)
        assert ending == "fin" and b" 200 " in reply[:20]
        return reply.decode().split("\r\n\r\n", 1)
    for header in [b"", b"Connection: keep-alive\r\n"]:
        head, body = fetch(b"GET /metrics HTTP/1.0\r\n" + header + b"\r\n")
        assert "Content-Length" not in head and series_of(body) == expected
    assert fetch(SCRAPE)[1].endswith("\r\n0\r\n\r\n")
    assert fetch(b"HEAD /status.json HTTP/1.1\r\n\r\n")[1] == ""


@pytest.mark.plain_build
def test_reader_outlasts_the_time_for_a_request(lab):
    proxy = lab.start_watched([], body=small_pools(range(2000)))
    scrape, command = begin_get(lab, proxy), begin_command(lab, proxy, "status")
    silent = [lab.connect(proxy.status_port), lab.connect_unix(proxy.admin_path)]
    dropped = in_background(lambda: [read_to_end(client) for client in silent])
    text = status = b""
    while not dropped.done():
        text += scrape.read(2000)
        status += command.recv(1000)
        with contextlib.suppress(TimeoutError):
            dropped.result(0.2)  # its pace
    assert dropped.result() == [(b"", "fin")] * 2
    assert (text + scrape.read()).count(b"\nmillrace_backend_up{") == 2000
    assert len(json.loads(status + read_to_end(command)[0])["pools"]) == 2000


class Dawdlers:
    """Clients of both servers that send their `opening`, then `drip` again and again, and never
    read."""

    def __init__(self, lab, proxy, count, openings, drip):
        self.stopping = threading.Event()
        self.clients = []
        for _ in range(count):
            pair = [lab.connect_unix(proxy.admin_path), lab.connect(proxy.status_port)]
            for client, opening in zip(pair, openings):
                self.send(client, opening)
            self.clients += pair
        self.task = in_background(self.trickle, drip)

    def send(self, client, data):
        with contextlib.suppress(OSError):  # it has had to make room
            client.send(data)

    def trickle(self, drip):
        while drip and not self.stopping.wait(0.1):  # its pace
            for client in self.clients:
                self.send(client, drip)

    def close(self):
        self.stopping.set()
        self.task.result(PATIENCE)


DAWDLING = {"trickling": ([b"[", b"GET /"], b" "), "silent": ([b"", b""], b""),
            "not_reading": ([b'["status"]\n', SCRAPE], b""),
            "not_reading_listings": ([b'["sessions"]\n', b"GET / HTTP/1.1\r\n\r\n"], b"")}


@pytest.mark.parametrize("count", [8, 200])
@pytest.mark.parametrize("kind", DAWDLING)
def test_dawdlers_keep_nobody_from_an_answer(lab, kind, count):
    proxy = lab.start_watched([], body=small_pools(range(500)))
    with contextlib.closing(Dawdlers(lab, proxy, count, *DAWDLING[kind])):
        assert lab.run("probe", "--socket", proxy.admin_path).returncode == 0
        assert lab.run("probe", "--status", f"127.0.0.1:{proxy.status_port}").returncode == 0
        assert len(json.loads(lab.ctl(proxy, "status", "--json").stdout)["pools"]) == 500
        assert lab.ctl(proxy, "sessions").returncode == 0
        assert proxy.get("/metrics")[1].count("\nmillrace_backend_up{") == 500
        assert proxy.descriptors() <= proxy.idle_descriptors + 56
        lab.take_over(proxy)


def test_dawdlers_cut_neither_a_reader_nor_a_waiting_command(lab):
    proxy = lab.start_watched([], body=small_pools(range(500)))
    scrape, command = begin_get(lab, proxy), begin_command(lab, proxy, "status")
    with frozen(proxy.per_worker("thread")[0]):
        waiting = lab.connect_unix(proxy.admin_path)
        waiting.sendall(b'["sessions"]\n')
        with contextlib.closing(Dawdlers(lab, proxy, 100, *DAWDLING["trickling"])):
            assert json.loads(read_to_end(waiting)[0])["stalled_workers"] == 1
    assert scrape.read().count(b"\nmillrace_backend_up{") == 500
    assert len(json.loads(read_to_end(command)[0])["pools"]) == 500


def test_commands_that_wait_for_a_stalled_worker_leave_room(lab):
    proxy = lab.start([lab.backend()])
    with frozen(proxy.per_worker("thread")[0]):
        clients = [lab.connect_unix(proxy.admin_path) for _ in range(12)]
        for client in clients:
            client.sendall(b'["sessions"]\n')
        assert json.loads(lab.ctl(proxy, "sessions", "--json").stdout)["stalled_workers"] == 1
        assert any("busy" in json.loads(read_to_end(client)[0]) for client in clients)
