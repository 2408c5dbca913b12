"""The access log, and the bounds of both logs."""
import datetime
import json
import os
import signal
import subprocess

import pytest

from harness import eventually, group, read_to_end, reset, round_trip, send_and_finish
from wire import UNIQUE_ID, hello, read_v2, v1


def lines_of(path, count):
    eventually(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.every_engine
def test_line_has_the_whole_story(lab):
    backend, first = lab.backend(), hello("a.test")
    proxy = lab.start([lab.dead_backend(), group(address=backend.address, name='"b" é')],
                      access_log="access.log", pool='send_proxy = "v2"; send_tlvs = true;',
                      listener="""require_proxy_from = "127.0.0.1";
                                  routes = { sni = "a.test"; pool = "main"; };""")
    client = lab.connect(proxy.port)
    send_and_finish(client, v1("2001:db8::7") + first)
    with backend.accept() as server:
        tlvs = read_v2(server)[2]
        read_to_end(server)
        server.sendall(b"12345")
    [line] = lines_of(lab.folder / "access.log", 1)
    ended = datetime.datetime.fromisoformat(line.pop("time"))
    assert abs(datetime.datetime.now(datetime.timezone.utc) - ended).total_seconds() < 60
    assert 0 < line.pop("connect_ms") <= line.pop("duration_ms") + 1
    assert line == {
        "id": tlvs[UNIQUE_ID].decode(), "listener": "main", "client": "[2001:db8::7]:1234",
        "sni": "a.test", "pool": "main", "backend": r'"b" \xc3\xa9', "bytes_in": len(first),
        "bytes_out": 5, "queue_ms": 0, "retries": 1, "ended_by": "client",
        "reason": "client_closed"}


def test_who_ended_it_and_how_long_it_waited(lab):
    backend = lab.backend()
    proxy = lab.start([group(address=backend.address, max_connections=1)], access_log="access.log",
                      pool='queue_timeout = "100ms";')
    client, server = lab.session(proxy, backend)
    round_trip(client, server)
    assert lab.fetch(proxy.port) == (b"", "reset")
    reset(server)
    waited, cut = lines_of(lab.folder / "access.log", 2)
    assert (waited["ended_by"], waited["reason"]) == ("proxy", "queue_timeout")
    assert waited["queue_ms"] >= 100 and waited["backend"] is waited["connect_ms"] is None
    assert (cut["ended_by"], cut["client"]) == ("backend", "%s:%d" % client.getsockname())


def test_every_session_has_one_line_on_stdout_by_the_exit(lab):
    path, admin_path, port = lab.config([lab.backend().greet(b"hi")], workers=3,
                                        access_log="stdout",
                                        drain_timeout="0s")
    with open(lab.folder / "out", "w") as output:
        proxy = lab.launch(["-c", path], admin_path, port, stdout=output)
    assert lab.answers(proxy, 500) == {"hi": 500}
    proxy.stop()
    lines = [json.loads(line) for line in (lab.folder / "out").read_text().splitlines()]
    assert len({line["id"] for line in lines}) == len(lines) == 500


def test_reopening_after_rotation_and_when_that_fails(lab):
    folder = lab.write("logs/access.log", "{}\n").parent
    proxy = lab.start([lab.backend().greet(b"hi")], access_log="logs/access.log")
    lab.fetch(proxy.port)
    lines_of(folder / "access.log", 2)
    (folder / "access.log").rename(folder / "old.log")
    proxy.signal(signal.SIGUSR1)
    eventually((folder / "access.log").exists)
    lab.fetch(proxy.port)
    assert len(lines_of(folder / "access.log", 1)) == 1 and len(lines_of(folder / "old.log",
                                                                         2)) == 2
    moved = folder.rename(lab.folder / "moved")
    proxy.signal(signal.SIGUSR1)
    proxy.wait_for_log("cannot open the access log")
    lab.fetch(proxy.port)
    lines_of(moved / "access.log", 2)


def test_file_that_cannot_be_opened_stops_the_start(lab):
    os.mkfifo(lab.folder / "fifo")
    for place in ["missing/a.log", "fifo"]:
        result = lab.run("-c", lab.config(["127.0.0.1:1"], access_log=place)[0])
        assert result.returncode == 1 and "cannot open the access log" in result.stderr


def test_full_disk_drops_and_counts(lab):
    proxy = lab.start([lab.backend().greet(b"hi")], access_log="/dev/full")
    assert lab.answers(proxy, 20) == {"hi": 20}
    eventually(lambda: proxy.status()["access_log_dropped_lines"] == 20)
    proxy.wait_for_log("No space left on device")
    assert len(proxy.logged("No space left on device")) == 1


def test_unread_pipe_holds_up_neither_traffic_nor_the_stop(lab):
    path, admin_path, port = lab.config([], access_log="stdout",
                                        body=f"""listeners = {{ {"a" * 128} =
        {{ bind = "127.0.0.1:{{port}}"; pool = {{ backends = "a:1"; }}; deny = "0.0.0.0/0"; }};
        }};"""
                                        .replace("a:1", "127.0.0.1:1"))
    proxy = lab.launch(["-c", path], admin_path, port, stdout=subprocess.PIPE)
    with proxy.process.stdout:
        for _ in range(40):
            if not proxy.status()["access_log_dropped_lines"]:
                assert lab.answers(proxy, 1000) == {"": 1000}
                lab.closing.clear()
        assert proxy.status()["access_log_dropped_lines"]
        proxy.stop()
        assert all(json.loads(line) for line in proxy.process.stdout)


def test_process_log_is_rate_limited(lab):
    proxy = lab.start([lab.backend()] * 4000)
    for _ in range(4):
        proxy.command("backend", proxy.backends()[0]["address"], "weight", 2)
    eventually(lambda: proxy.status()["log_dropped_lines"] > 3000)
    proxy.stop()
    assert len(proxy.lines) < 13000
