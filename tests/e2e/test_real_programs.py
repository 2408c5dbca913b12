"""Real clients through the proxy to real servers."""
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading

import pytest

from harness import (PATIENCE, ROOT, eventually, free_port, in_background, output_of, payload,
                     read_exactly)
from servers import curl, postgres, postgres_tool, redis, serving


def start(lab, *ports, **settings):
    steering = "bpf" if os.geteuid() == 0 else "auto"
    return lab.start([f"127.0.0.1:{port}" for port in ports], workers=2, steering=steering,
                     **settings)


@pytest.mark.every_engine
def test_curl(lab):
    port, data = free_port(), payload(20 << 20)
    lab.write("file", data)
    with serving("Serving", sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.1", port,
                 cwd=lab.folder):
        assert curl(f"http://127.0.0.1:{start(lab, port).port}/file") == data


@pytest.mark.every_engine
def test_redis_benchmark(lab):
    port = free_port()
    with redis(lab, port):
        proxy = start(lab, port)
        output_of("redis-benchmark", "-p", proxy.port, "-t", "incr", "-n", 20000, "-c", 50)
        output_of("redis-benchmark", "-p", proxy.port, "-t", "set,get", "-n", 2000, "-d", 40000,
                  "-P", 8)
        assert output_of("redis-cli", "-p", port, "get", "counter:__rand_int__") == b"20000\n"


@pytest.mark.every_engine
def test_pgbench(lab):
    port = free_port()
    with postgres(lab, port):
        pgbench = [postgres_tool("pgbench"), "-h", "127.0.0.1", "-p", start(lab, port).port,
                   "-U", "test"]
        output_of(*pgbench, "--initialize", "--quiet", "postgres")
        assert b"processed: 800/800" in output_of(*pgbench, "-c", 8, "-t", 100, "postgres")


@pytest.mark.every_engine
@pytest.mark.parametrize("direction", [[], ["--reverse"]], ids=["upload", "download"])
def test_iperf3(lab, direction):
    port = free_port()
    with serving("listening", "iperf3", "--server", "--forceflush", "--bind", "127.0.0.1",
                 "--port", port):
        proxy = start(lab, port)
        report = json.loads(output_of("iperf3", "--client", "127.0.0.1", "--port", proxy.port,
                                      "--bytes", "200M", "--json", *direction))
        assert report["end"]["sum_received"]["bytes"] > 150e6
        assert proxy.bytes_by_path()["splice"] > 150e6


@pytest.mark.every_engine
@pytest.mark.parametrize("check", ["", 'check = { interval = "100ms"; timeout = "5s"; };'],
                         ids=["unchecked", "checked"])
def test_no_new_connection_fails_after_a_backend_is_killed_under_load(lab, check):
    ports = [free_port(), free_port()]
    killed, done = threading.Event(), threading.Event()
    results = {False: [], True: []}

    def ping():
        with contextlib.suppress(OSError, AssertionError), socket.create_connection(
                ("127.0.0.1", proxy.port), PATIENCE) as client:
            client.sendall(b"PING\r\n")
            return read_exactly(client, 7)

    def keep_connecting():
        for _ in range(5000):
            if not done.is_set():
                results[killed.is_set()].append(ping())

    with redis(lab, ports[0]) as victim, redis(lab, ports[1]):
        proxy = start(lab, *ports, pool=check)
        clients = [in_background(keep_connecting) for _ in range(6)]
        eventually(lambda: proxy.backends()[0]["sessions_total"] > 100)
        victim.kill()
        victim.wait()
        killed.set()
        eventually(lambda: len(results[True]) > 1000)
        done.set()
        for client in clients:
            client.result()
    assert set(results[True]) == {b"+PONG\r\n"}


def test_demo_prints_a_curl_line_that_works(lab, private_run):
    with serving("curl", sys.executable, ROOT / "scripts/demo.py", lab.binary,
                 free_port()) as demo:
        url = re.search(r"http://\S+", demo.ready_line).group()
        assert len({curl(url), curl(url)}) == 2
        assert url[len("http://"):-1] in lab.run("ctl", "status").stdout
    assert demo.returncode == 0


def test_make_install_honours_prefix_and_destdir(request, tmp_path):
    output_of("make", "-C", ROOT, "install", f"DESTDIR={tmp_path}", "PREFIX=/opt/m",
              f"BUILD={request.config.getoption('--build')}")
    assert output_of(tmp_path / "opt/m/bin/millrace", "--version").startswith(b"millrace")


def test_plain_make_names_a_missing_package(tmp_path):
    result = subprocess.run(["make", "-C", ROOT, f"BUILD={tmp_path}"], capture_output=True,
                            text=True, env={**os.environ, "PKG_CONFIG_LIBDIR": str(tmp_path)})
    assert result.returncode != 0 and "liburing-dev" in result.stderr
    assert "Installing" not in result.stdout
