"""The kernel fast path, on loopback: which sessions get onto it, and that they lose nothing there.
The stream and ending tests also run on it, in their own files."""
import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import time

import pytest

from harness import (KERNEL_HAS_TCX, PATIENCE, Checked, Streams, eventually, fill,
                     free_port, gather, group, in_background, output_of, payload, read_exactly,
                     read_to_end, reset, round_trip, send_and_finish, stopped)
from scarcity import MIB
from servers import certificate, curl, nginx, postgres, postgres_tool, redis, serving
from test_released import release  # noqa: F401
from wire import hello, read_v1, read_v2, v1, v2

pytestmark = pytest.mark.only_fast
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
BLOCK = payload(MIB)


def with_capabilities(*names):
    listed = ",".join(["-all", *[f"+{name}" for name in names]])
    return [*NOBODY, f"--inh-caps={listed}", f"--ambient-caps={listed}"]


def statuses(proxy):
    return sorted(each["fast_path"] for each in proxy.command("sessions")["sessions"])


def fast_share(proxy):
    """Of all bytes so far. Listing the sessions brings their counts up to date."""
    proxy.command("sessions")
    by_path = proxy.bytes_by_path()
    return by_path["fast"] / sum(by_path.values())


def send_blocks(peer, count):
    for _ in range(count):
        peer.sendall(BLOCK)


def receive_blocks(peer, count):
    """Checks them, and returns the longest wait for one."""
    longest = 0
    for _ in range(count):
        start = time.monotonic()
        block = read_exactly(peer, len(BLOCK))
        longest = max(longest, time.monotonic() - start)
        assert bool(block == BLOCK)  # without a megabyte of differences
    return longest


def exchange(client, server):
    """A megabyte each way at once."""
    for peer in [client, server]:
        in_background(send_blocks, peer, 1)
    for peer in [client, server]:
        receive_blocks(peer, 1)


def is_reset(peer):
    """Whether a reset comes while the peer does nothing, not even read."""
    poller = select.poll()
    poller.register(peer, select.POLLERR)
    return bool(poller.poll(PATIENCE * 1000))


def log_lines(lab, count):
    path = lab.folder / "a.log"
    eventually(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [json.loads(line) for line in path.read_text().splitlines()]


def held_in_kernel(proxy):
    """The BPF programs, maps and links of the process, as bpftool names them."""
    text = ""
    for entry in os.scandir(f"/proc/{proxy.process.pid}/fdinfo"):
        with contextlib.suppress(FileNotFoundError), open(entry) as info:
            text += info.read()
    return set(re.findall(r"^(prog|map|link)_id:\s*(\d+)", text, re.M))


def still_exist(objects):
    return {(kind, str(each["id"])) for kind in ["prog", "map", "link"]
            for each in json.loads(output_of("bpftool", "--json", kind, "show"))} & objects


# Which sessions go fast.

def test_families_and_reasons(lab):
    four, six, front = lab.backend(), lab.backend("::1"), lab.folder / "front"
    local, ports = lab.backend(path=lab.folder / "back"), [free_port() for _ in range(3)]
    proxy = lab.start([], body=f"""listeners = {{
        four = {{ bind = ["[::]:{ports[0]}", "unix:{front}"];
                  pool = {{ backends = "{four.address}"; }}; }};
        six = {{ bind = ":{ports[1]}"; pool = {{ backends = "{six.address}"; }}; }};
        local = {{ bind = ":{ports[2]}"; pool = {{ backends = "{local.address}"; }}; }};
        dual = {{ bind = ":{{port}}"; pool = {{ backends = "{four.address}"; }}; }}; }};""")
    for port, host, backend, status in [
            (proxy.port, "127.0.0.1", four, "fast"), (ports[1], "::1", six, "fast"),
            (ports[0], "::1", four, "family"), (ports[1], "127.0.0.1", six, "family"),
            (ports[2], "127.0.0.1", local, "unix"), (None, front, four, "unix")]:
        with lab.connect(port, host) if port else lab.connect_unix(host) as client, \
                backend.accept() as server:
            eventually(lambda: round_trip(client, server) or statuses(proxy) == [status], pause=0)
            exchange(client, server)
            send_and_finish(client, b"last")
            assert read_to_end(server) == (b"last", "fin")
        proxy.endings()
    assert proxy.endings() == {"client_closed": 6}
    assert proxy.fast_outcomes() == {"fast": 2, "family": 2, "unix": 2}


@pytest.mark.parametrize("trips", [0, 8], ids=["new", "armed"])
def test_half_closed_session_stays_on_the_relay(lab, trips):
    backend = lab.backend()
    proxy = lab.start([backend])
    client, server = lab.new_session(proxy, backend)
    for _ in range(trips):
        round_trip(client, server)
    send_and_finish(client, b"")
    assert read_to_end(server) == (b"", "fin")
    in_background(send_blocks, server, 4)
    receive_blocks(client, 4)
    assert statuses(proxy) == ["half_closed"] and fast_share(proxy) == 0


@pytest.mark.parametrize("header", [v1("192.0.2.1"), v2("2001:db8::7", [(0xe0, bytes(300))]), b""],
                         ids=["v1_to_v2", "v2_to_v1", "none_to_v2"])
def test_after_headers_routing_retries_and_a_queue(lab, header):
    backend, first = lab.backend(), hello("a.test", size=3000)
    version, read_header = ("v1", read_v1) if header.startswith(b"\r") else ("v2", read_v2)
    proxy = lab.start([lab.dead_backend(), group(address=backend.address, max_connections=1)],
                      access_log="a.log", has_pool=False,
                      pool=f'send_proxy = "{version}"; queue_timeout = "1m"; retries = 100;',
                      listener='routes = { sni = "a.test"; pool = "main"; };'
                      + 'require_proxy_from = "127.0.0.1";' * bool(header))
    clients, sent = [], []
    for _ in range(2):
        clients.append(lab.connect(proxy.port))
        clients[-1].sendall(header + first)
        eventually(lambda: proxy.backends()[1]["sessions"] == 1)
    proxy.wait_for_queue(1)
    for client in clients:
        with backend.accept() as server, client:
            read_header(server)
            assert read_exactly(server, len(first)) == first
            proxy.warm_up_bytes = 0
            proxy.make_fast((client, server))
            exchange(client, server)
            sent.append(proxy.warm_up_bytes + MIB)
    lines = log_lines(lab, 2)
    assert [(line["bytes_in"] - len(first), line["bytes_out"]) for line in lines] == [
        (size, size) for size in sent]
    assert lines[0]["retries"] > 0


@pytest.mark.parametrize("shape", ["download", "upload", "both", "echo"])
def test_stream_that_starts_with_the_first_byte(lab, shape):
    def echo(peer):
        while data := peer.recv(1 << 16):
            peer.sendall(data)
    # The relay delivers what its buffers have taken, and carries a second stream meanwhile.
    backend, blocks = lab.backend(), 300 if shape == "both" else 100
    proxy = lab.start([backend])
    client, server = lab.new_session(proxy, backend)
    flows = {"download": [(server, client)], "upload": [(client, server)],
             "both": [(server, client), (client, server)], "echo": [(client, client)]}[shape]
    if shape == "echo":
        in_background(echo, server)
    readings = [in_background(receive_blocks, receiver, blocks) for _, receiver in flows]
    for sender, _ in flows:
        in_background(send_blocks, sender, blocks)
    assert max(reading.result(PATIENCE) for reading in readings) < 1
    assert fast_share(proxy) >= 0.95
    assert sum(proxy.bytes_by_path().values()) == blocks * MIB * (1 + (shape in ["both", "echo"]))
    client.close()


def test_one_listener_as_the_backend_of_another(lab):
    backend, inner = lab.backend(), free_port()
    proxy = lab.start([], body=f"""listeners = {{
        outer = {{ bind = "127.0.0.1:{{port}}"; pool = {{ backends = "127.0.0.1:{inner}"; }}; }};
        inner = {{ bind = "127.0.0.1:{inner}"; pool = {{ backends = "{backend.address}"; }}; }};
        }};""")
    for ending in ["fin", "outer", "inner"]:
        client, server = lab.new_session(proxy, backend)
        eventually(lambda: round_trip(client, server) or statuses(proxy) == ["fast"] * 2, pause=0)
        exchange(client, server)
        if ending == "fin":
            client.close()
            assert read_to_end(server) == (b"", "fin")
            server.close()
        else:
            assert proxy.command("kill", f"listener={ending}") == {"killed": 1}
            assert is_reset(client) and is_reset(server)
        proxy.endings()
    assert proxy.endings() == {"client_closed": 2, "killed": 2, "client_reset": 1,
                               "backend_reset": 1}


def test_client_that_comes_again_from_the_same_port(lab):
    """The translation of its last session still lingers."""
    backend, port = lab.backend(), free_port()
    proxy = lab.start([backend])
    for _ in range(3):
        client = lab.keep(socket.create_connection(("127.0.0.1", proxy.port), PATIENCE,
                                                   ("127.0.0.1", port)))
        server = lab.keep(backend.accept())
        proxy.make_fast((client, server))
        exchange(client, server)
        reset(client)
        assert is_reset(server) and proxy.endings()


def test_full_map_leaves_sessions_on_the_relay_until_there_is_room(lab):
    backend = lab.backend()
    proxy = lab.start([backend], fast_path_sessions=2)
    held = [lab.session(proxy, backend) for _ in range(2)]

    def try_another():
        with contextlib.ExitStack() as stack:
            ends = [stack.enter_context(end) for end in lab.new_session(proxy, backend)]
            proxy.talk_until_settled(ends)
            exchange(*ends)
        return proxy.fast_outcomes()
    assert try_another() == {"fast": 2, "full": 1}
    proxy.command("kill", "listener=main")
    assert all(is_reset(end) for ends in held for end in ends)
    eventually(lambda: try_another()["fast"] == 3, pause=0.2)


# Counts.

def test_byte_counts_are_exact_however_it_ends(lab):
    backend = lab.backend()
    proxy = lab.start_watched([backend], access_log="a.log")
    expected = []
    for reason in ["client_closed", "backend_closed", "client_reset", "backend_reset", "killed"]:
        before = proxy.warm_up_bytes
        client, server = lab.session(proxy, backend)
        exchange(client, server)
        server.sendall(b"odd")
        assert read_exactly(client, 3) == b"odd"
        size = proxy.warm_up_bytes - before + MIB
        expected.append((reason, size, size + 3))
        [listed] = proxy.command("sessions")["sessions"]
        assert (listed["fast_path"], listed["bytes_in"], listed["bytes_out"]) == (
            "fast", size, size + 3)
        client.sendall(b"!")  # which only the ending counts
        assert read_exactly(server, 1) == b"!"
        first, second = (client, server) if "client" in reason else (server, client)
        if reason == "killed":
            proxy.command("kill", listed["id"])
        else:
            (reset if "reset" in reason else socket.socket.close)(first)
        assert read_to_end(second) == (b"", "fin" if "closed" in reason else "reset")
        second.close()
        proxy.endings()
    assert [(line["reason"], line["bytes_in"] - 1, line["bytes_out"])
            for line in log_lines(lab, 5)] == expected
    for scope in ["listener", "backend"]:
        assert sum(value for name, value in proxy.metrics().items()
                   if name.startswith(f"millrace_{scope}_bytes_total")) == sum(
            up + 1 + down for _, up, down in expected)
    assert proxy.status()["fast_sessions"] == 0


@pytest.mark.plain_build
def test_more_than_4_gib_pass_while_the_process_is_stopped(lab):
    def discard(size):
        while size > 0:
            size -= client.recv_into(sink, 0, socket.MSG_TRUNC)
    proxy, client, server = lab.relay(access_log="a.log")
    source, sink, blocks = lab.write("block", BLOCK), bytearray(MIB), 4100
    with stopped(proxy), open(source, "rb") as block:
        reading = in_background(discard, blocks * MIB)
        for _ in range(blocks):
            block.seek(0)
            server.sendfile(block)
        reading.result(PATIENCE)
        reset(client)
    assert log_lines(lab, 1)[0]["bytes_out"] == proxy.warm_up_bytes + blocks * MIB


def test_counters_follow_a_session_that_speaks_after_a_silence(lab):
    proxy, client, server = lab.relay()
    for sent in range(1, 4):
        client.sendall(b"x")
        eventually(lambda: sum(proxy.status()["listeners"][0]["bytes_in"].values())
                   == proxy.warm_up_bytes + sent)
        proxy.command("sessions")  # finds nothing new, so the worker stops polling


@pytest.mark.plain_build
def test_more_endings_than_the_ring_holds(lab):
    """No timer would find them later."""
    backend = lab.backend()
    proxy = lab.start([backend], fast_path_sessions=20000, listener='dead_peer_timeout = "off";')
    sessions = [lab.new_session(proxy, backend) for _ in range(4300)]

    def have_switched():
        for sender in [0, 1]:  # in waves, which is cheaper than one by one
            for ends in sessions:
                ends[sender].send(b"x")
            for ends in sessions:
                ends[not sender].recv(1)
        return proxy.status()["fast_sessions"] > 4200
    eventually(have_switched, 3 * PATIENCE)
    with stopped(proxy):
        for client, _ in sessions:
            reset(client)
    assert proxy.endings() == {"client_reset": 4300}


# Endings that the proxy decides.

@pytest.mark.parametrize("cause", ["killed", "backend_down", "rebalanced", "max_age", "shutdown"])
def test_both_peers_are_reset_at_once(lab, cause):
    """Whether they are silent, stalled, or have bytes in flight."""
    def keep_busy(act):
        with contextlib.suppress(OSError):
            while act():
                continue
        return True
    backend, spare, checked = lab.backend(), lab.backend(), lab.checked("a")
    first = group(address=backend.address, check_port=checked.health.port)
    settings = dict(pool='on_down = "cut"; balance = "least_conn";' + Checked.CHECK, workers=2,
                    drain_timeout="0s")
    proxy = lab.start([first], **settings)
    proxy.wait_for_states("up")
    silent, stalled, *busy = [lab.session(proxy, backend) for _ in range(5)]
    fill(stalled[1], bytes(32 * MIB))
    tasks = [in_background(keep_busy, act) for client, server in busy for act in [
        lambda peer=server: peer.send(BLOCK), lambda peer=client: peer.recv(MIB)]]
    for peer in [end for ends in busy for end in ends]:
        peer.settimeout(2 * PATIENCE)
    if cause == "killed":
        assert proxy.command("kill", "pool=main") == {"killed": 5}
    elif cause == "backend_down":
        checked.is_up = False
    elif cause == "rebalanced":
        heavy = group(address=spare.address, check_port=checked.health.port, weight=1000)
        assert lab.reload(proxy, [first, heavy], **settings)
        proxy.wait_for_states("up", "up")
        assert proxy.command("rebalance", "main", 1000)["surplus"] == 4
        proxy.wait_for_log("is rebalanced")
        assert proxy.command("kill", "pool=main") == {"killed": 1}
    elif cause == "max_age":
        assert lab.reload(proxy, [first], listener='max_age = "1ms";', **settings)
    else:
        proxy.stop()
    assert all(map(is_reset, [*silent, *stalled])) and all(task.result(PATIENCE) for task in tasks)
    if cause != "shutdown":
        assert proxy.endings()[cause] == 5 - (cause == "rebalanced")


def test_reader_is_reset_at_a_number_that_the_proxy_has_not_seen(lab):
    """It has had more than it could acknowledge, and less than it was sent."""
    proxy, client, server = lab.relay()
    port = client.getsockname()[1]
    output_of("nft", f"""add table ip test {{
        chain in {{ type filter hook input priority 0; tcp dport {port} ip length > 500 drop; }}
        chain out {{ type filter hook output priority 0; tcp sport {port} drop; }}
        }}""")
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
    server.sendall(b"arrives")
    server.sendall(bytes(1000))
    assert read_exactly(client, 7) == b"arrives"
    output_of("nft", "flush chain ip test out")
    assert proxy.command("kill", "pool=main") == {"killed": 1}
    assert is_reset(client) and is_reset(server)


def test_fast_sessions_count_against_the_caps(lab):
    backend = lab.backend()
    proxy = lab.start([backend], listener="per_client = { max_connections = 1; };")
    for _ in range(2):
        client, server = lab.session(proxy, backend)
        assert lab.fetch(proxy.port) == (b"", "reset") and proxy.backends()[0]["sessions"] == 1
        client.close()
        server.close()
        proxy.endings()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["exit", "kill"])
def test_nothing_is_left_in_the_kernel(lab, number):
    proxy, client, server = lab.relay(drain_timeout="0s")
    objects = held_in_kernel(proxy)
    proxy = lab.take_over(proxy)
    assert {each for each in objects if each[0] == "link"} <= held_in_kernel(proxy)  # so, no gap
    objects |= held_in_kernel(proxy)
    assert {kind for kind, _ in still_exist(objects)} == {"prog", "map", "link"}
    proxy.signal(number)
    proxy.wait()
    eventually(lambda: not still_exist(objects), pause=0.05)


# Reloads and takeovers.

def test_reloads_turn_it_off_and_on(lab):
    proxy, *fast = lab.relay()
    backend = lab.main_backend
    assert lab.reload(proxy, [backend], listener="fast_path = false;")
    relayed = lab.new_session(proxy, backend)
    assert lab.reload(proxy, [backend]) and statuses(proxy) == ["fast", "off"]
    for ends in [fast, relayed, lab.session(proxy, backend)]:
        exchange(*ends)
    assert statuses(proxy) == ["fast", "fast", "off"]


def test_reload_keeps_an_armed_session_from_switching(lab):
    backend = lab.backend()
    proxy = lab.start([backend])
    client, server = lab.new_session(proxy, backend)
    for _ in range(8):
        round_trip(client, server)
    assert statuses(proxy) == ["armed"]
    assert lab.reload(proxy, [backend], listener="fast_path = false;")
    eventually(lambda: statuses(proxy) == ["off"])
    exchange(client, server)
    assert statuses(proxy) == ["off"] and fast_share(proxy) == 0


def test_reload_cannot_load_it_and_a_takeover_can(lab):
    backend = lab.backend()
    proxy = lab.start([backend], listener="fast_path = false;")
    assert not lab.reload(proxy, [backend]) and proxy.wait_for_log("use --takeover")
    assert lab.reload(proxy, [backend], listener='fast_path = "auto";')
    proxy.wait_for_log("the fast path stays off")
    exchange(*lab.session(lab.take_over(proxy), backend))


def test_takeovers_under_load(lab):
    """Sessions of every age meet them: new, armed, held and fast."""
    backend = lab.backend()
    proxy = lab.start([backend], workers=2, access_log="a.log")
    idle = lab.session(proxy, backend)
    streams, warm_up_bytes = [Streams([lab.session(proxy, backend)])], proxy.warm_up_bytes
    for turn in range(6):
        streams.append(Streams([lab.new_session(proxy, backend)]))
        proxy = lab.take_over(proxy, [backend], workers=[3, 1, 2][turn % 3], access_log="a.log",
                              engine=[lab.settings["engine"], "epoll"][turn % 2])
    eventually(lambda: statuses(proxy) == ["fast"] * 8)
    gather(proxy, 0, 8)
    for each in streams:
        each.finish()
    eventually(lambda: proxy.status()["sessions"] == 1)
    proxy.command("kill", "pool=main")
    assert all(map(is_reset, idle)) and proxy.fast_outcomes() == {"fast": 8}
    total = 2 * warm_up_bytes + sum(each.received for each in streams)
    assert sum(line["bytes_in"] + line["bytes_out"] for line in log_lines(lab, 8)) == total
    assert sum(proxy.bytes_by_path().values()) == total


def test_failed_takeover_goes_back(lab):
    """The successor hangs before its last message, and keeps the sockets and the links open."""
    proxy, *kept = lab.relay(workers=2)
    ending = lab.session(proxy, lab.main_backend)
    with subprocess.Popen(["strace", "-o", "/dev/null", "-e",
                           "inject=sendmsg:error=EIO:signal=STOP:when=4", lab.binary, "-c",
                           proxy.config_path, "--takeover"], start_new_session=True) as successor:
        try:
            streams = Streams([kept])
            proxy.wait_for_log("a takeover failed")
            reset(ending[0])
            assert is_reset(ending[1])
            streams.finish()
            assert proxy.endings().keys() & {"client_closed", "backend_closed"}
            killed = lab.session(proxy, lab.main_backend)
            proxy.command("kill", "pool=main")
            assert all(map(is_reset, killed))
        finally:
            os.killpg(successor.pid, signal.SIGKILL)
    exchange(*lab.session(lab.take_over(proxy), lab.main_backend))


def test_successor_without_the_setting_carries_the_sessions(lab):
    proxy, client, server = lab.relay()
    backend, lab.fast_path = lab.main_backend, None
    proxy = lab.take_over(proxy, [backend], user="nobody")
    relayed = lab.session(proxy, backend)
    for ends in [(client, server), relayed]:
        exchange(*ends)
    assert statuses(proxy) == ["fast", "off"]
    proxy.command("kill", "pool=main")
    assert is_reset(client) and is_reset(server) and proxy.endings()
    assert lab.take_over(proxy).status()["fast_path"]["name"] == "off"


def test_successor_without_the_capabilities_is_refused(lab):
    lab.run_from_scratch()
    lab.fast_path = "auto"
    proxy, client, server = lab.relay(prefix=with_capabilities("bpf", "net_admin"))
    result = lab.run("-c", proxy.config_path, "--takeover", prefix=with_capabilities())
    assert result.returncode == 1
    assert "sessions that are on the fast path" in result.stderr and "CAP_BPF" in result.stderr
    exchange(client, server)
    proxy.command("kill", "pool=main")
    assert is_reset(client) and is_reset(server)


def test_takeover_from_and_to_the_release(release, lab):  # noqa: F811
    def run_the_release(action, *arguments):
        lab.command = lambda prefix, words: [release / "build/millrace", *words]
        lab.fast_path = None
        try:
            return action(*arguments)
        finally:
            del lab.command
            lab.fast_path = True
    backend = lab.backend()
    proxy = run_the_release(lab.start, [backend])
    inherited = lab.new_session(proxy, backend)
    streams = Streams([inherited])
    proxy = lab.take_over(proxy, [backend])
    fast = lab.session(proxy, backend)

    run_the_release(lab.rewrite, proxy, [backend])
    result = run_the_release(lab.run, "-c", proxy.config_path, "--takeover")
    assert result.returncode == 1 and "too old to carry the sessions" in result.stderr
    exchange(*fast)
    reset(fast[0])
    eventually(lambda: statuses(proxy) == ["off"])
    run_the_release(lab.take_over, proxy)
    streams.finish()


# What it needs of the host.

@pytest.mark.parametrize("settings", [
    {"user": "nobody"}, {"user": "nobody", "steering": "hash"}, {"sandbox": False},
    {"prefix": with_capabilities("bpf", "net_admin")}], ids=["user", "hash", "open", "least"])
def test_privileges(lab, settings):
    lab.run_from_scratch()
    proxy, client, server = lab.relay(workers=2, **settings)
    exchange(client, server)
    proxy.command("kill", "pool=main")
    assert is_reset(client) and is_reset(server) and "fast path on" in proxy.ready_line
    for thread in proxy.per_worker("thread") * settings.get("sandbox", True):
        assert "CapPrm:\t0000000000000000" in open(f"/proc/{thread}/status").read()


@pytest.mark.never_fast
@pytest.mark.plain_build
@pytest.mark.parametrize("capabilities", [[], ["bpf"], ["net_admin"], ["bpf", "net_admin"]],
                         ids=lambda names: "+".join(names) or "none")
def test_auto_falls_back_and_true_fails(private_network, lab, capabilities):
    """On a kernel before 6.6, also with the capabilities."""
    lab.run_from_scratch()
    backend, prefix = lab.backend(), with_capabilities(*capabilities)
    proxy = lab.start([backend], prefix, listener='fast_path = "auto"; fast_path_max_rtt = "off";')
    ends, feature = lab.session(proxy, backend), proxy.status()["fast_path"]
    if len(capabilities) == 2 and KERNEL_HAS_TCX:
        return proxy.make_fast(ends)
    cause = "needs Linux 6.6" if len(capabilities) == 2 else "needs CAP_BPF and CAP_NET_ADMIN"
    assert feature["name"] == "off" and cause in feature["why"] and cause in proxy.ready_line
    exchange(*ends)
    assert statuses(proxy) == ["off"]
    result = lab.run("-c", lab.config([backend], listener="fast_path = true;")[0], prefix=prefix)
    assert result.returncode == 1 and "fast_path = true" in result.stderr and cause in result.stderr


@pytest.mark.plain_build
def test_under_a_memory_limit(cgroup, lab):
    backend = lab.backend()
    proxy = lab.start_watched([backend], prefix=cgroup("memory", 32 * MIB))
    reserved = proxy.metrics()["millrace_memory_reserved_bytes"]
    sessions = [lab.new_session(proxy, backend) for _ in range(10)]
    for _, server in sessions:
        in_background(send_blocks, server, 20)
    for reading in [in_background(receive_blocks, client, 20) for client, _ in sessions]:
        reading.result(PATIENCE)
    assert statuses(proxy) == ["fast"] * 10
    assert proxy.status()["queued_bytes"] == 0
    eventually(lambda: proxy.metrics()["millrace_memory_reserved_bytes"] < reserved + MIB)
    exchange(*lab.session(lab.take_over(proxy), backend))


@pytest.mark.plain_build
def test_memory_limit_that_comes_after_the_switch(cgroup, lab):
    group, backend = cgroup("memory", None), lab.backend()
    proxy = lab.start_watched([backend], prefix=group, workers=1, listener='idle_timeout = "4s";')
    client, server = lab.session(proxy, backend)
    group.set_limit(32 * MIB)
    eventually(lambda: round_trip(client, server) or proxy.status()["memory_budget"] < 32 * MIB)
    assert is_reset(client) and proxy.endings() == {"idle_timeout": 1}


# Real programs.

def test_redis_benchmark(lab):
    port = free_port()
    with redis(lab, port):
        proxy = lab.start([f"127.0.0.1:{port}"], workers=2)
        output_of("redis-benchmark", "-p", proxy.port, "-t", "incr", "-n", 10000, "-c", 20)
        output_of("redis-benchmark", "-p", proxy.port, "-t", "set,get", "-n", 2000, "-d", 40000,
                  "-P", 8, "-c", 4)
        assert output_of("redis-cli", "-p", port, "get", "counter:__rand_int__") == b"10000\n"
    assert proxy.fast_outcomes() == {"fast": 28} and fast_share(proxy) > 0.9


@pytest.mark.plain_build
def test_pgbench(lab):
    port = free_port()
    with postgres(lab, port):
        proxy = lab.start([f"127.0.0.1:{port}"], workers=2)
        pgbench = [postgres_tool("pgbench"), "-h", "127.0.0.1", "-p", proxy.port, "-U", "test"]
        output_of(*pgbench, "--initialize", "--quiet", "postgres")
        assert b"processed: 400/400" in output_of(*pgbench, "-c", 8, "-t", 50, "postgres")
    assert proxy.fast_outcomes()["fast"] >= 8


def test_iperf3(lab):
    port = free_port()
    with serving("listening", "iperf3", "--server", "--forceflush", "--bind", "127.0.0.1",
                 "--port", port):
        proxy = lab.start([f"127.0.0.1:{port}"])
        report = json.loads(output_of("iperf3", "--client", "127.0.0.1", "--port", proxy.port,
                                      "--bytes", "400M", "--json", "--bidir"))
    # The two directions share that amount in any way.
    received = [report["end"][f"sum_received{way}"]["bytes"] for way in ["", "_bidir_reverse"]]
    assert min(received) > 0 and sum(received) > 200e6 and fast_share(proxy) > 0.95


def test_curl_over_tls(lab):
    port, pem = free_port(), certificate(lab, "a", "DNS:a.test")
    lab.write("file", BLOCK * 100)
    with nginx(lab, f"""server {{ listen 127.0.0.1:{port} ssl; root {lab.folder};
                                  ssl_certificate {pem}; ssl_certificate_key {pem}; }}"""):
        proxy = lab.start([f"127.0.0.1:{port}"], has_pool=False,
                          listener='routes = { sni = "a.test"; pool = "main"; };')
        body = curl("--cacert", pem, "--resolve", f"a.test:{proxy.port}:127.0.0.1",
                    f"https://a.test:{proxy.port}/file")
    assert bool(body == BLOCK * 100) and fast_share(proxy) > 0.95
