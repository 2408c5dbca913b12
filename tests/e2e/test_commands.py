"""The command line and the admin socket."""
import json
import os
import signal
import socket
import stat

import pytest

from harness import eventually, free_port, round_trip


def test_help_and_version(lab):
    result = lab.run("--help")
    assert result.returncode == 0
    assert all(word in result.stdout for word in ["check -c FILE", "--backend", "status"])
    assert lab.run("--version").stdout.startswith("millrace 0.")


@pytest.mark.parametrize("arguments, message", [
    ([], "give -c FILE"),
    (["--nope"], "unknown option --nope"),
    (["-x"], "unknown option -x"),
    (["-c"], "-c needs a value"),
    (["-l", ":80"], "no backend"),
    (["-b", "a:80"], "nowhere to listen"),
    (["-c", "a", "-l", ":80"], "either"),
    (["-c", "a", "-c", "b"], "give -c once"),
    (["-c", "a", "--json"], "--json does not go with"),
    (["chekc"], "did you mean check?"),
    (["check", "a.conf"], "goes after -c"),
    (["ctl"], "needs a command"),
    (["ctl", "stats"], "did you mean status?"),
    (["ctl", "move", "1"], "move FROM TO"),
    (["\x1b[2J"], "\\x1b[2J"),
])
def test_wrong_usage(lab, arguments, message):
    result = lab.run(*arguments)
    assert result.returncode == 2 and message in result.stderr and not result.stdout


def test_bad_address_in_a_flag(lab):
    result = lab.run("-l", "8080", "-b", "http://a:80")
    assert result.returncode == 1
    assert '"8080": the port is missing' in result.stderr and "without a scheme" in result.stderr


@pytest.mark.parametrize("by", ["flags", "environment"])
def test_running_without_a_file(lab, by):
    if os.access("/run/millrace", os.W_OK):
        pytest.skip("would take this machine's /run/millrace/admin.sock")
    port, first, second = free_port(), lab.backend().greet(b"a"), lab.backend().greet(b"b")
    environment = {**os.environ, "XDG_RUNTIME_DIR": str(lab.folder)}
    arguments = ["-l", f"127.0.0.1:{port}", "-b", first.address, "--backend", second.address]
    if by == "environment":
        environment.update(MILLRACE_LISTEN=arguments[1],
                           MILLRACE_BACKENDS=f"{first.address}, {second.address}")
        arguments = []
    proxy = lab.launch(arguments, lab.folder / "millrace.sock", env=environment)
    assert [lab.fetch(port)[0] for _ in range(4)] == [b"a", b"b", b"a", b"b"]

    other = lab.launch(["-l", f"127.0.0.1:{free_port()}", "-b", first.address], env=environment)
    assert other.logged("running without an admin socket")
    other.check_and_stop()
    status = json.loads(lab.run("ctl", "status", "--json", env=environment).stdout)
    assert status["pid"] == proxy.process.pid


def test_ctl_status_as_tables_and_as_json(lab):
    proxy, client, server = lab.relay(workers=2)
    round_trip(client, server)
    assert stat.S_IMODE(proxy.admin_path.stat().st_mode) == 0o600

    status = json.loads(lab.run("ctl", "status", "--json", "--socket", proxy.admin_path).stdout)
    assert (status["state"], status["sessions"], len(status["workers"])) == ("serving", 1, 2)
    rows = [line.split() for line in
            lab.run("ctl", "status", "-c", lab.folder / "config-0.conf").stdout.splitlines()]
    address = lab.main_backend.address
    assert ["sessions", "1"] in rows and ["pools:", "main"] in rows
    assert ["main", f"127.0.0.1:{proxy.port}", "main", "1", "1"] in rows
    assert [address, address, "up", "1", "1", "1", "0", "-"] in rows


def test_ctl_move(lab):
    proxy, client, server = lab.relay(workers=2)
    round_trip(client, server)
    here = proxy.per_worker("sessions").index(1)
    result = lab.run("ctl", "--socket", proxy.admin_path, "move", str(here), str(1 - here), "5")
    assert result.stdout.split() == ["moving", "1"]
    eventually(lambda: proxy.per_worker("sessions")[1 - here] == 1)
    round_trip(client, server)
    result = lab.run("ctl", "--socket", proxy.admin_path, "move", "0", "2")
    assert result.returncode == 1 and "from 0 to 1" in result.stderr


def test_ctl_without_an_instance(lab):
    result = lab.run("ctl", "status", "--socket", lab.folder / "none.sock")
    assert result.returncode == 1 and "is millrace running?" in result.stderr


def test_malformed_admin_requests_get_an_error(lab):
    proxy, client, server = lab.relay(workers=2)
    for request in [b"", b"status", b"{}", b"[]", b"[1]", b'["status", 1]', b'["nope"]', b"\xff\0",
                    b'["move", "0", "0"]', b'["move", "-1", "1"]', b'["move", "0", "1", "x"]',
                    b"[" * 3000, b"x" * 4096]:
        assert "error" in proxy.ask(request + b"\n"), request
    round_trip(client, server)
    assert proxy.per_worker("adopted") == [0, 0]


def test_silent_admin_clients_do_not_lock_others_out(lab):
    proxy = lab.start([lab.backend()])
    for _ in range(10):
        lab.keep(socket.socket(socket.AF_UNIX)).connect(str(proxy.admin_path))
    assert lab.run("ctl", "status", "--socket", proxy.admin_path).returncode == 0


def test_admin_socket_replaces_only_a_stale_socket(lab):
    backend = lab.backend()
    first = lab.start([backend])
    precious = lab.write("precious", "keep me")
    for path, message in [(first.admin_path, "another instance"), (precious, "not a socket"),
                          (lab.folder / ("x" * 120), "107 bytes")]:
        result = lab.run("-c", lab.config([backend], admin_socket=str(path))[0])
        assert result.returncode == 1 and message in result.stderr
    assert precious.read_text() == "keep me" and first.status()

    first.signal(signal.SIGKILL)
    first.wait()
    path, _, _ = lab.config([backend], admin_socket=str(first.admin_path))
    assert lab.launch(["-c", path], first.admin_path).status()["state"] == "serving"
