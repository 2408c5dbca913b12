"""A new process, with the same sessions."""
import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time

import pytest

from harness import (Callers, Checked, PATIENCE, Streams, echoes, eventually, free_port, frozen,
                     group, in_background, leave_unfinished, read_exactly, read_to_end,
                     require_root, reset, round_trip, send_and_finish)
from servers import Dnsmasq, postgres, postgres_tool, serving
from wire import hello, read_v1, v1

pytestmark = pytest.mark.every_engine


def test_twenty_takeovers_with_eight_thousand_sessions(rings, lab):
    backend, short = lab.backend(), lab.backend().answer("ok")
    ports = {name: [free_port(), free_port()] for name in ["sql", "iperf", "short"]}
    ports["short"][1] = short.port
    engines = sorted(["io_uring", "epoll"], key=lambda engine: engine != lab.settings["engine"])

    def settings(turn):
        others = "".join(f'{name} = {{ bind = "127.0.0.1:{front}"; '
                         f'pool = {{ backends = "127.0.0.1:{back}"; }}; }};'
                         for name, (front, back) in ports.items())
        return dict(workers=1 + turn % 3, engine=engines[turn % 5 == 4], body=f"""listeners = {{
            main = {{ bind = "127.0.0.1:{{port}}"; pool = {{ backends = "{backend.address}"; }}; }};
            {others} }};""")
    with contextlib.ExitStack() as stack:
        def run(*command):
            return stack.enter_context(subprocess.Popen(
                list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        stack.enter_context(postgres(lab, ports["sql"][1]))
        stack.enter_context(serving("listening", "iperf3", "--server", "--forceflush", "--bind",
                                    "127.0.0.1", "--port", ports["iperf"][1]))
        proxy = lab.start([], **settings(0))
        idle = [lab.session(proxy, backend) for _ in range(8000)]
        streams, callers = Streams(idle[:3]), Callers(ports["short"][0], b"ok")
        psql = run(postgres_tool("psql"), "-h", "127.0.0.1", "-p", ports["sql"][0], "-U", "test",
                   "-Atq", "-v", "ON_ERROR_STOP=1", "postgres")
        iperf = run("iperf3", "--client", "127.0.0.1", "--port", ports["iperf"][0], "--json",
                    "--time", 8, "--bitrate", "200M")
        print("begin; create table t (n int);", file=psql.stdin, flush=True)
        eventually(lambda: proxy.command("sessions", "listener=iperf")["matched"] == 2)
        for turn in range(1, 21):
            print(f"insert into t values ({turn});", file=psql.stdin, flush=True)
            proxy = lab.take_over(proxy, [], **settings(turn))
        streams.finish()
        callers.finish()
        assert psql.communicate("commit; select sum(n) from t;", PATIENCE)[0] == "210\n"
        assert json.loads(iperf.communicate(timeout=PATIENCE)[0])["end"]["sum_received"]["bytes"]
    for ends in idle[3:]:
        round_trip(*ends)
    assert proxy.status()["takeovers"] == 20
    assert proxy.status()["listeners"][0]["sessions_total"] == 8000


def test_relaying_sessions_in_every_state(lab):
    backend, front = lab.backend(), lab.folder / "front"
    proxy = lab.start([backend], workers=2, bind=f'127.0.0.1:{{port}}", "unix:{front}')
    backed_up, half_closed = [lab.session(proxy, backend) for _ in range(2)]
    resetting = lab.session(proxy, backend, receive_buffer=2048)
    local = lab.connect_unix(front), lab.keep(backend.accept())
    data, amount = leave_unfinished(backed_up, half_closed, resetting)
    before = proxy.command("sessions")["sessions"]

    proxy = lab.take_over(lab.take_over(proxy))
    after = proxy.command("sessions")["sessions"]
    assert {(s["id"], s["client"]) for s in before} == {(s["id"], s["client"]) for s in after}
    round_trip(*local)
    round_trip(lab.connect_unix(front), lab.keep(backend.accept()))
    assert read_exactly(backed_up[0], amount) == data[:amount]
    send_and_finish(half_closed[1], b"late reply")
    assert read_to_end(half_closed[0]) == (b"late reply", "fin")
    assert read_to_end(resetting[0]) == (data[:60000], "reset")


def test_sessions_that_do_not_relay_yet(lab):
    capped, stuck, live = lab.backend(), lab.silent_backend(), lab.backend()

    def settings(dialled, **top):
        return dict(top, body=f"""defaults = {{ pool = {{ queue_timeout = "1m"; send_proxy = "v1";
                                                          connect_timeout = "1m"; }}; }};
            listeners = {{ main = {{ bind = "127.0.0.1:{{port}}"; preread_timeout = "1m";
              require_proxy_from = "127.0.0.1"; pool = {{ backends = "{dialled.address}"; }};
              routes = {{ sni = "a.test";
                pool = {{ backends = {group(address=capped.address, max_connections=1)}; }}; }};
                }}; }};""")
    proxy = lab.start([], **settings(stuck))
    named, clients = hello("a.test"), []
    messages = [v1(f"192.0.2.{n}") + (b"plain" if n == 3 else named) for n in range(6)]
    states = ["open", "queued", "queued", "connecting", "preread", "preread"]
    for message, cut in zip(messages, [None] * 4 + [-9, 10]):
        clients.append(lab.connect(proxy.port))
        clients[-1].sendall(message[:cut])
        eventually(lambda: sorted(states[:len(clients)]) == sorted(
            session["state"] for session in proxy.command("sessions")["sessions"]))

    proxy = lab.take_over(proxy, [], **settings(live, workers=3))
    with live.accept() as server:
        assert read_v1(server) + read_exactly(server, 5) == messages[3]
    for number, cut in [(4, -9), (5, 10)]:
        clients[number].sendall(messages[number][cut:])
        proxy.wait_for_queue(number - 1)
    for number in [0, 1, 2, 4, 5]:
        with capped.accept() as server, clients[number]:
            assert read_exactly(server, len(messages[number])) == messages[number]


@pytest.mark.parametrize("bind", ["127.0.0.1:{port}", ":{port}"], ids=["same", "wider"])
def test_connections_in_the_accept_queue_are_served(private_network, lab, bind):
    proxy = lab.start([lab.checked("a")], workers=3, max_connections=1)
    holder = lab.visit(proxy)[0]
    waiting = [lab.connect(proxy.port) for _ in range(30)]
    lab.take_over(proxy, [lab.checked("b")], workers=1, bind=bind)
    assert {read_exactly(client, 1) for client in waiting} == {b"b"} and echoes(holder)


def test_state_carries_over(lab):
    up, down, drained = lab.checked("a"), lab.checked("b", is_up=False), lab.checked("c")
    dns, status_port = Dnsmasq(lab, free_port(), "127.0.0.1 app.test\n", ttl=600), free_port()
    named = group(address=f"app.test:{up.service.port}", check_port=up.health.port)
    proxy = lab.start([named, down, drained], dns_servers=dns.address, access_log="a.log",
                      status_listen=f"127.0.0.1:{status_port}", pool=Checked.CHECK,
                      listener="per_client = { max_connections = 2; };")
    proxy.wait_for_states("up", "down", "up")
    proxy.command("backend", "c", "drain")
    proxy.command("backend", "b", "weight", 7)
    lab.names(proxy, 3)
    proxy.endings()
    clients = [lab.visit(proxy)[0] for _ in range(2)]
    eventually(lambda: sum(proxy.backends()[0]["bytes_out"].values()) == 5)
    before = proxy.status()
    dns.close()

    proxy = lab.take_over(proxy)
    proxy.status_port, after = status_port, proxy.status()
    for status in [before, after]:
        status["pools"][0]["unresolved"] = []
        for backend in status["pools"][0]["backends"]:
            del backend["state_seconds"], backend["last_failure_seconds"]
    assert all(before[part] == after[part] for part in ["pools", "listeners", "endings", "ready"])
    assert lab.ask(proxy.port, b"") == "reset" and proxy.get("/readyz")[0] == 200
    for client in clients:
        client.close()
    eventually(lambda: (lab.folder / "a.log").read_text().count("\n") == 6)


def test_srv_target_that_stops_resolving_is_held_and_a_new_pool_keeps_it_ready(lab):
    backend = lab.checked("a")
    record = f"--srv-host=_a._tcp.test,a.test,{backend.service.port}"
    dns = Dnsmasq(lab, free_port(), "127.0.0.1 a.test\n", record)
    proxy = lab.start(["srv:_a._tcp.test"], dns_servers=dns.address, pool='on_down = "cut";')
    client = lab.visit(proxy)[0]
    dns.start("", record)
    proxy.config_path.write_text(proxy.config_path.read_text().replace("pools = {", f"""pools = {{
        slow = {{ backends = "{lab.silent_backend().address}"; check = {{ timeout = "1h"; }};
        }};"""))
    proxy = lab.take_over(proxy)
    proxy.wait_for_log("its target a.test")
    assert proxy.status()["ready"] and echoes(client) and lab.names(proxy, 1) == "a"
    client.close()
    proxy.stop()


def test_queued_client_of_a_renamed_listener(lab):
    backend = lab.checked("a", is_up=False)
    proxy = lab.start([backend], pool='queue_timeout = "1m";' + Checked.CHECK)
    client = lab.connect(proxy.port)
    proxy.wait_for_queue(1)
    proxy.config_path.write_text(proxy.config_path.read_text().replace("main", "renamed", 1))
    assert proxy.command("reload")["reloaded"]
    lab.take_over(proxy)
    backend.is_up = True
    assert read_exactly(client, 1) == b"a"


def test_removed_backend_listener_and_address(lab):
    front, extra = lab.folder / "front", lab.folder / "extra"
    kept, cut = lab.checked("a"), lab.checked("b")
    proxy = lab.start([], body=f"""listeners = {{
        one = {{ bind = "127.0.0.1:{{port}}"; pool = {{ backends = {kept.address}; }}; }};
        two = {{ bind = "unix:{front}";
                 pool = {{ backends = {cut.address}; on_remove = "cut"; }}; }}; }};""")
    client, local = lab.visit(proxy)[0], lab.connect_unix(front)
    assert read_exactly(local, 1) == b"b"
    proxy = lab.take_over(proxy, [lab.checked("c")], bind=f"unix:{extra}")
    assert read_to_end(local)[0] == b"" and not front.exists()
    assert echoes(client) and read_exactly(lab.connect_unix(extra), 1) == b"c"
    assert echoes(client) and lab.take_over(proxy) and echoes(client)


@pytest.mark.parametrize("fault", [*[f"sendmsg:signal=KILL:when={n}" for n in range(1, 5)],
                                   *[f"recvmsg:signal=KILL:when={n}" for n in range(1, 5)],
                                   *[f"sendmsg:error=EIO:signal=STOP:when={n}" for n in [2, 4]]])
def test_successor_that_dies_or_hangs_before_the_commit_loses_nothing(lab, fault):
    """Its four messages are the request, two that say "prepared", and "ready"."""
    backend, short, port = lab.backend(), lab.backend().answer("ok"), free_port()
    proxy = lab.start([], workers=2, body=f"""listeners = {{
        a = {{ bind = "127.0.0.1:{{port}}"; pool = {{ backends = "{backend.address}"; }}; }};
        b = {{ bind = "127.0.0.1:{port}"; pool = {{ backends = "{short.address}"; }}; }}; }};""")
    sessions = [lab.session(proxy, backend) for _ in range(3)]
    streams, callers = Streams(sessions[:2]), Callers(port, b"ok")
    with subprocess.Popen(["strace", "-o", "/dev/null", "-e", f"inject={fault}", lab.binary, "-c",
                           proxy.config_path, "--takeover"], start_new_session=True) as successor:
        try:
            if fault != "sendmsg:signal=KILL:when=1":
                proxy.wait_for_log("a takeover failed")
            assert "STOP" in fault or successor.wait(PATIENCE) != 0
            streams.finish()  # endings arrive, although a hung successor has the sockets too
            callers.finish()
            reset(sessions[2][1])
            assert read_to_end(sessions[2][0]) == (b"", "reset")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(successor.pid, signal.SIGKILL)
    round_trip(*lab.session(lab.take_over(proxy), backend))


def test_refused_takeovers(lab):
    proxy, client, server = lab.relay(workers=2)

    def refused(cause, **keywords):
        result = lab.run("-c", proxy.config_path, "--takeover", **keywords)
        assert result.returncode == 1 and cause in result.stderr
        round_trip(client, server)
    lab.rewrite(proxy, [lab.main_backend], bind=lab.backend().address)
    refused("Address already in use")
    lab.rewrite(proxy, [lab.main_backend], admin_socket=str(lab.folder / "none"))
    refused("leave out --takeover")
    lab.rewrite(proxy, [lab.main_backend])
    with frozen(proxy.per_worker("thread")[proxy.per_worker("sessions").index(0)]):
        refused("cannot take over")
    assert "format" in proxy.command("takeover", "0")["error"]
    more = [lab.session(proxy, lab.main_backend) for _ in range(100)]
    refused("out of descriptors", prefix=["prlimit", "--nofile=100"])
    round_trip(*more[0])
    proxy.signal(signal.SIGTERM)
    proxy.wait_for_log("draining")
    refused("it is shutting down")
    proxy.stop()


def test_only_the_same_user_or_root_may_take_over(lab):
    require_root()
    proxy, client, server = lab.relay(user="daemon", workers=1)
    proxy.admin_path.chmod(0o666)
    asking = ("import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]);"
              """s.sendall(b'["takeover","1"]\\n'); print(s.recv(999))""")
    assert "only the same user or root" in subprocess.run(
        [sys.executable, "-c", asking, proxy.admin_path], user="nobody", cwd="/", text=True,
        stdout=subprocess.PIPE).stdout
    proxy = lab.take_over(proxy, [lab.main_backend], user="nobody", workers=3)
    round_trip(client, server)
    for _ in range(20):
        round_trip(*lab.session(proxy, lab.main_backend))


def test_steering_goes_to_the_successor(lab):
    require_root()
    backend = lab.backend()
    proxy = lab.take_over(lab.start([backend], workers=2, steering="bpf"), [backend], workers=3,
                          steering="bpf")
    with frozen(proxy.per_worker("thread")[0]):
        def spares_the_frozen_worker():
            clients = [lab.connect(proxy.port) for _ in range(20)]
            backend.listener.settimeout(0.3)
            with contextlib.suppress(TimeoutError):
                return [lab.keep(backend.accept()) for _ in clients]
        eventually(spares_the_frozen_worker)
    backend.close()
    assert not proxy.logged("cannot steer")


def message(kind, **fields):
    """Format 1, written from docs/takeover-format.md. Do not change what this sends."""
    def varint(number):
        rest = number >> 7
        return bytes([number & 127 | 128]) + varint(rest) if rest else bytes([number])
    body = b"".join(
        varint(int(tag[1:]) << 3) + varint(value) if isinstance(value, int)
        else varint(int(tag[1:]) << 3 | 2) + varint(len(value)) + value
        for tag, value in fields.items())
    return struct.pack("!IB", len(body), kind) + body


def test_format_1_is_understood(lab):
    front, back, old_admin = lab.backend(), lab.backend(), lab.backend(path=lab.folder / "old")
    client, server_side = lab.connect(front.port), lab.connect(back.port)
    client_side, server = lab.keep(front.accept()), lab.keep(back.accept())
    reading = lab.connect(front.port)
    sockets = [front.listener, client_side, server_side, lab.keep(front.accept())]
    numbers, now = struct.pack("!4I", 7, 8, 9, 10), int(time.monotonic() * 1000)

    def play_the_old_process():
        with old_admin.accept() as channel:
            assert json.loads(channel.recv(100))[0] == "takeover"
            channel.sendall(b'{"format":1}\n')
            socket.send_fds(channel, [message(1, f1=numbers)], [each.fileno() for each in sockets])
            for answer, messages in [(6, [
                message(2, f2=front.address.encode(), f4=b"main", f5=numbers[:4]),
                message(3, f1=b"main", f2=2 ** 61 - 1, f3=1, f60=b"from a later release"),
                message(4, f1=b"old", f2=back.address.encode(), f3=back.address.encode(), f5=1,
                        f7=1,
                        f8=b"it once failed", f10=5), message(200), message(5),
            ]), (6, [message(5)]), (11, [
                message(7, f1=b"main", f2=3600000, f3=3600000, f4=120000, f5=2 ** 61 - 1),
                message(8, f1=1, f2=1, f5=1, f6=2, f7=now, f8=now, f9=b"\0\x50\xc0\0\2\1",
                        f11=b"a.test", f13=100, f32=9, f33=b"up", f34=2, f48=10, f49=b"down",
                        f50=4),
                message(8, f1=1, f5=1, f6=3, f7=now, f32=11, f33=b"early"),
                message(9, f1=3, f2=1, f3=b" sessions=41 unknown=1 closed.client_reset=3"),
                message(10),
            ])]:
                channel.sendall(b"".join(messages))
                assert read_exactly(channel, 5) == message(answer)
            channel.sendall(message(12))
    path, admin_path, _ = lab.config([back], port=front.port)
    for each in sockets:
        each.setblocking(False)
    played = in_background(play_the_old_process)
    proxy = lab.launch(["-c", path, "--takeover", "--socket", lab.folder / "old"], admin_path)
    played.result()
    assert (read_exactly(server, 2), read_exactly(client, 4)) == (b"up", b"down")
    round_trip(client, server)
    resumed = lab.keep(back.accept())
    assert read_exactly(resumed, 5) == b"early"
    round_trip(reading, resumed)
    [session] = proxy.command("sessions", "sni=a.test")["sessions"]
    assert (session["id"], session["client"]) == (f"{1:016x}{2:016x}", "192.0.2.1:80")
    backend = proxy.backends()[0]
    assert (backend["weight"], backend["last_failure"]) == (5, "it once failed")
    assert (backend["sessions_total"], backend["endings"]) == (42, {"client_reset": 3})
    proxy.command("kill", "listener=main")
    proxy.stop()
