"""The command line and the admin socket."""
import errno
import json
import os
import re
import signal
import socket
import stat

import pytest

from harness import ROOT, denying, eventually, free_port, output_of, round_trip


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
    (["-c", "a", "--socket", "b"], "set admin_socket in that file"),
    ("-l :1 -b a:1 -l :2 -b a:2 -l :3".split(), "give each -l its own -b"),
    (["chekc"], "did you mean check?"),
    (["check", "a.conf"], "goes after -c"),
    (["ctl"], "needs a command"),
    (["ctl", "stats"], "did you mean status?"),
    (["ctl", "move", "1"], "move FROM TO"),
    (["ctl", "kill"], "kill ID"),
    (["ctl", "status", "--wait"], "--wait goes with"),
    (["ctl", "backend", "a", "drain", "--wait", "--timeout", "5"], "a duration such as"),
    (["-c", "a", "--status", ":1"], "either"),
    (["\x1b[2J"], "\\x1b[2J"),
])
def test_wrong_usage(lab, arguments, message):
    result = lab.run(*arguments)
    assert result.returncode == 2 and message in result.stderr and not result.stdout


def test_bad_address_in_a_flag(lab):
    result = lab.run("-l", "8080", "-b", "http://a:80")
    assert result.returncode == 1
    assert '"8080": that is only a port' in result.stderr and "without a scheme" in result.stderr


@pytest.mark.parametrize("by", ["flags", "environment"])
def test_running_without_a_file(lab, private_run, by):
    port, first, second = free_port(), lab.backend().greet(b"a"), lab.backend().greet(b"b")
    environment = dict(os.environ)
    arguments = ["-l", f"127.0.0.1:{port}", "-b", first.address, "--backend", second.address]
    if by == "environment":
        environment.update(MILLRACE_LISTEN=arguments[1],
                           MILLRACE_BACKENDS=f"{first.address}, {second.address}")
        arguments = []
    proxy = lab.launch(arguments, "/run/millrace/admin.sock", env=environment)
    assert [lab.fetch(port)[0] for _ in range(4)] == [b"a", b"b", b"a", b"b"]

    other = lab.launch(["-l", f"127.0.0.1:{free_port()}", "-b", first.address], env=environment)
    assert other.logged("running without an admin socket")
    other.check_and_stop()
    status = json.loads(lab.run("ctl", "status", "--json", env=environment).stdout)
    assert status["pid"] == proxy.process.pid


def test_each_pair_of_flags_is_a_listener(lab):
    def pairs(flags):
        text = lab.run("check", "--print", *flags.split()).stdout
        return re.findall(r'^  (default.*) = {|"(\w?:\d)"', text, re.MULTILINE)
    for flags, expected in [
            ("-l :1 -l :2 -b a:1 -b b:1", "default :1 :2 default a:1 b:1"),
            ("-b a:1 -l :1 -b b:1", "default :1 default a:1 b:1"),
            ("-b a:1 -l :1 -b b:1 -l :2", "default :1 default-2 :2 default a:1 default-2 b:1")]:
        assert " ".join(map("".join, pairs(flags))) == expected
    one, two, path = free_port(), free_port(), lab.folder / "flags.sock"
    lab.launch(["-l", f"127.0.0.1:{one}", "-b", lab.backend().greet(b"a").address,
                "-l", f"127.0.0.1:{two}", "-b", lab.backend().greet(b"b").address,
                "--socket", path], path)
    assert [lab.fetch(port)[0] for port in [one, one, two, two]] == [b"a", b"a", b"b", b"b"]


def test_ctl_status_as_tables_and_as_json(lab):
    proxy, client, server = lab.relay(workers=2)
    round_trip(client, server)
    assert stat.S_IMODE(proxy.admin_path.stat().st_mode) == 0o600

    status = json.loads(lab.run("ctl", "status", "--json", "--socket", proxy.admin_path).stdout)
    assert (status["state"], status["sessions"], len(status["workers"])) == ("serving", 1, 2)
    rows = [line.split() for line in
            lab.run("ctl", "status", "-c", lab.folder / "config-0.conf").stdout.splitlines()]
    address = lab.main_backend.address
    assert ["sessions", "1"] in rows and ["backends", "of", "main"] in rows
    assert ["main", f"127.0.0.1:{proxy.port}", "main", "1", "1"] in [row[:5] for row in rows]
    assert [address, address, "up", "for", "yes", "1", "1"] in [row[:4] + row[5:8] for row in rows]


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
                    b'["backend", "nope", "drain"]', b'["backend", "", "drain"]', b'["kill", ""]',
                    b'["kill", "sort=age"]', b'["kill", "pool="]', b'["kill", "pol=main"]',
                    b'["kill", "pool=main", "limit=1"]', b'["kill", "pool=main", "client=x"]',
                    b'["sessions", "worker=2"]', b'["sessions", "id=1"]',
                    *[b'["backend", "%s", %s]' % (lab.main_backend.address.encode(), order)
                      for order in [b'"weight"', b'"weight", "0"', b'"drain", "x"', b'"stop"']],
                    b"[" * 3000, b"x" * 4096]:
        assert "error" in proxy.ask(request + b"\n"), request
    round_trip(client, server)
    assert proxy.per_worker("adopted") == [0, 0] and proxy.states() == ["up"]


def test_silent_admin_clients_do_not_lock_others_out(lab):
    proxy = lab.start([lab.backend()])
    for _ in range(10):
        lab.keep(socket.socket(socket.AF_UNIX)).connect(str(proxy.admin_path))
    assert lab.run("ctl", "status", "--socket", proxy.admin_path).returncode == 0


def test_ctl_needs_only_the_socket_from_the_config(lab):
    proxy = lab.start([lab.backend()])
    path = lab.write("other.conf",
                     f'admin_socket = "{proxy.admin_path}"; user = "${{UNSET}}"; a = 1;')
    assert lab.run("ctl", "ready", "-c", path).stdout.split() == ["ready", "yes"]


def test_probe(lab):
    check = lab.backend()
    proxy = lab.start_watched([check], pool="""check = { type = "send_expect"; timeout = "1m";
        steps = { expect = "ok"; }; };""")
    without_socket = lab.write("off.conf", f"""admin_socket = "off";
        status_listen = ":{proxy.status_port}";""")
    ways = [["--socket", proxy.admin_path], ["-c", without_socket],
            ["--status", f"127.0.0.1:{proxy.status_port}"]]
    for way in ways:
        result = lab.run("probe", *way)
        assert result.returncode == 1 and "not ready" in result.stderr
    check.greet(b"ok")
    proxy.wait_for_states("up")
    assert [lab.run("probe", *way).returncode for way in ways] == [0, 0, 0]
    proxy.stop()
    assert [lab.run("probe", *way).returncode for way in ways] == [1, 1, 1]


def test_doctor_says_what_will_be_used_and_how_to_get_the_rest(rings, lab):
    def findings(**keywords):
        found = json.loads(lab.run("doctor", "--json", **keywords).stdout)["findings"]
        return {finding["subject"]: finding for finding in found}
    assert findings()["engine"] == {"subject": "engine", "found": "io_uring", "advice": None}
    confined = denying(io_uring_setup=errno.EPERM, bpf=errno.EPERM)
    found = findings(prefix=confined)
    assert found["engine"]["found"] == "epoll" and "seccomp" in found["engine"]["advice"]
    assert found["steering"]["found"] == "hash" and "CAP_BPF" in found["steering"]["advice"]
    result = lab.run("doctor", "-c", lab.config(["127.0.0.1:1"], engine="io_uring")[0],
                     prefix=confined)
    assert result.returncode == 1 and "seccomp" in result.stderr


def test_profile_is_printed_and_installed(lab):
    expected, path = (ROOT / "deploy/seccomp/millrace.json").read_text(), lab.write("a.json", "old")
    assert lab.run("profile").stdout == expected
    assert lab.run("profile", path).returncode == 0 and path.read_text() == expected
    assert lab.run("profile", lab.folder).returncode == 2


def test_man_page_is_well_formed():
    output_of("mandoc", "-T", "lint", "-W", "warning", ROOT / "docs/millrace.1")


def test_bash_completion(lab):
    proxy = lab.start([lab.checked("a")])

    def offers(*words):
        return output_of("bash", "-c", f"""source {ROOT}/deploy/completion.bash
            COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _millrace; echo "${{COMPREPLY[*]}}" """,
                         "bash", lab.binary, *words).decode().split()
    assert offers("") == ["check", "ctl", "top", "probe", "doctor", "profile"]
    assert offers("ctl", "--s") == ["--status", "--socket"]
    assert offers("ctl", "s")[:2] == ["status", "sessions"]
    assert offers("ctl", "--socket", proxy.admin_path, "backend", "") == ["main/a"]
    assert offers("ctl", "backend", "main/a", "d") == ["drain", "disable"]
    assert offers("-c", "") == []  # bash then offers files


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
