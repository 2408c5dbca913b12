"""Living on a host: syslog, standard streams, systemd's sockets, and the default admin socket."""
import fcntl
import json
import os
import socket
import stat

import pytest

from harness import PATIENCE, eventually, free_port, read_to_end, require_root, reset, round_trip

NOBODY = 65534


def after(script):
    """A command prefix that first runs the script, in a mount namespace of its own."""
    require_root()
    return ["unshare", "--mount", "sh", "-ec", script + '; exec "$@"', "sh"]


class Syslog:
    """What a proxy with that `prefix` finds at /dev/log."""

    def __init__(self, lab):
        self.lab, self.folder = lab, lab.write("dev/null", "").parent
        self.prefix = after(f"mount --bind /dev/null {self.folder}/null; "
                            f"mount --rbind {self.folder} /dev")

    def start(self):
        (self.folder / "log").unlink(missing_ok=True)
        self.socket = self.lab.keep(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self.socket.settimeout(PATIENCE)
        self.socket.bind(str(self.folder / "log"))

    def wait_for(self, text):
        while text not in (message := self.socket.recv(1 << 16).decode()):
            pass
        return message


def test_both_logs_go_to_syslog_and_outlast_its_restart(lab):
    syslog, backend = Syslog(lab), lab.backend().greet(b"a")
    settings = {"log": "syslog", "access_log": "syslog"}
    proxy = lab.start([backend], prefix=syslog.prefix, **settings)
    assert proxy.logged("cannot reach syslog at /dev/log: No such file")
    lab.fetch(proxy.port)
    eventually(lambda: proxy.status()["access_log_dropped_lines"] == 1)
    pid = proxy.process.pid

    syslog.start()
    assert lab.reload(proxy, [backend], **settings)
    assert syslog.wait_for("reloaded") == f"<30>millrace[{pid}]: reloaded {proxy.config_path}"
    lab.fetch(proxy.port)
    header, line = syslog.wait_for("{").split(" ", 1)
    assert header == f"<30>millrace-access[{pid}]:" and json.loads(line)["listener"] == "main"
    assert not proxy.logged("reloaded") and not (lab.folder / "syslog").exists()

    syslog.start()
    assert lab.reload(proxy, [backend], **settings, syslog_facility="local3", log_format="json")
    assert not lab.reload(proxy, [backend], **settings, nonsense=1)
    header, line = syslog.wait_for("nonsense").split(" ", 1)
    assert header == f"<155>millrace[{pid}]:" and json.loads(line)["level"] == "error"
    assert lab.reload(proxy, [backend])
    proxy.wait_for_log("reloaded")


@pytest.mark.plain_build
def test_syslog_that_reads_nothing_holds_up_neither_clients_nor_the_exit(lab):
    syslog, backend = Syslog(lab), lab.backend().greet(b"a")
    proxy = lab.start([backend], prefix=syslog.prefix, log="syslog", log_level="debug")
    syslog.start()
    assert lab.answers(proxy, 600) == {"a": 600}
    proxy.stop()


def test_dev_stdout_is_the_stream_itself(lab):
    """Under systemd it is a socket, which cannot be opened by its path."""
    ours, theirs = map(lab.keep, socket.socketpair())
    ours.settimeout(PATIENCE)
    backend = lab.backend().greet(b"a")
    path, admin_path, port = lab.config([backend], access_log="/dev/stdout")
    proxy = lab.launch(["-c", path], admin_path, port, stdout=theirs)
    proxy.config_path = path
    lab.fetch(port)
    assert json.loads(ours.recv(1 << 16))["listener"] == "main"
    assert lab.reload(proxy, [backend], access_log="stderr")
    lab.fetch(port)
    assert json.loads(proxy.wait_for_log("{"))["listener"] == "main"


def passing(lab, *sockets, pid="$$"):
    """The keywords that start a process as systemd does for those sockets."""
    copies = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 100) for each in sockets]
    for copy in copies:
        lab.keep(open(copy))
    moves = " ".join(f"{number}<&{copy}-" for number, copy in enumerate(copies, 3))
    script = f'LISTEN_PID={pid} LISTEN_FDS={len(copies)} exec "$@" {moves}'
    return {"prefix": ["bash", "-c", script, "bash"], "pass_fds": copies}


@pytest.mark.every_engine
def test_sockets_from_systemd_outlast_reloads_takeovers_and_the_process(lab):
    backend, port, file = lab.backend(), free_port(), lab.folder / "passed.sock"
    passed = [lab.backend(port=port).listener, lab.backend(path=file).listener]
    mode = file.stat().st_mode
    both = {"bind": f'127.0.0.1:{port}", "unix:{file}', "workers": 2}
    neither = {"bind": f"127.0.0.1:{free_port()}", "workers": 2}

    def served(client):
        ends = client, lab.keep(backend.accept())
        round_trip(*ends)
        return ends

    def start():
        path, admin_path, _ = lab.config([backend], **both)
        proxy = lab.launch(["-c", path], admin_path, port, **passing(lab, *passed))
        proxy.config_path = path
        return proxy

    first = lab.connect(port)
    proxy = start()
    client, server = served(first)
    reset(server)  # a client that came before the process gets the same socket options
    assert read_to_end(client) == (b"", "reset")
    sessions = [served(lab.connect(port)) for _ in range(4)] + [served(lab.connect_unix(file))]
    assert min(proxy.per_worker("sessions")) >= 2

    proxy = lab.take_over(proxy)
    assert lab.reload(proxy, [backend], **neither)
    proxy.wait_for_log(f"systemd has passed a socket for 127.0.0.1:{port}, which no listener binds")
    proxy = lab.take_over(proxy)
    waiting = lab.connect(port)
    assert lab.reload(proxy, [backend], **both)
    sessions += [served(waiting), served(lab.connect_unix(file))]
    proxy = lab.take_over(proxy, [backend], **neither)
    for ends in sessions:
        round_trip(*ends)
        for end in ends:
            end.close()
    assert lab.reload(proxy, [backend], **both)
    proxy.stop()

    waiting = [lab.connect(port), lab.connect_unix(file)]
    start()
    servers = [lab.keep(backend.accept()) for _ in waiting]
    assert len(servers) == 2 and file.stat().st_mode == mode


def test_unusable_sockets_from_systemd_are_explained(lab, private_network):
    path, _, port = lab.config([lab.backend()])
    dual = lab.keep(socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True))
    datagram = lab.keep(socket.socket(type=socket.SOCK_DGRAM))
    for keywords, message in [
            (passing(lab, dual), "make the socket unit and the config agree"),
            (passing(lab, datagram), "descriptor 3, which systemd has passed: it is neither TCP"),
            (passing(lab, lab.keep(socket.socket())), "use Accept=no")]:
        result = lab.run("-c", path, **keywords)
        assert result.returncode == 1 and message in result.stderr
    path, admin_path, _ = lab.config([lab.backend()], admin_socket=str(lab.folder / "passed"))
    public = lab.keep(socket.create_server(str(lab.folder / "passed"), family=socket.AF_UNIX))
    assert "systemd has passed it" in lab.run("-c", path, **passing(lab, public)).stderr
    path, admin_path, _ = lab.config([lab.backend().greet(b"a")], bind=f":{port}")
    lab.launch(["-c", path], admin_path, **passing(lab, dual))
    assert lab.fetch(port) == lab.fetch(port, "::1") == (b"a", "fin")
    path, admin_path, _ = lab.config([lab.backend()])
    lab.launch(["-c", path], admin_path, **passing(lab, datagram, pid=1))


@pytest.mark.plain_build
def test_root_makes_the_folder_of_the_admin_socket_for_its_user(lab, private_run):
    path = lab.config([lab.backend()], admin_socket="auto", user=str(NOBODY))[0]
    proxy = lab.launch(["-c", path], "/run/millrace/admin.sock")
    assert json.loads(lab.run("ctl", "status", "--json").stdout)["pid"] == proxy.process.pid
    assert os.stat("/run/millrace").st_uid == NOBODY


@pytest.mark.plain_build
def test_the_admin_socket_lasts_through_changes_of_user(lab, private_run):
    def start(*flags, **user):
        path = lab.config([backend], admin_socket="auto", port=port, **user)[0]
        proxy = lab.launch(["-c", path, *flags], "/run/millrace/admin.sock")
        assert "error" not in proxy.command("reload") and proxy.status()["pid"] == proxy.process.pid
        return proxy

    backend, port = lab.backend(), free_port()
    for user, uid in [({"user": "12345"}, 12345), ({"user": str(NOBODY)}, NOBODY), ({}, 0)]:
        old = start(**user)
        assert os.stat("/run/millrace").st_uid == uid
        new = start("--takeover", user="54321")
        assert old.wait() == 0
        new.stop()  # it cannot remove the socket's file


@pytest.mark.plain_build
def test_other_users_get_an_admin_socket_in_their_runtime_folder_or_in_tmp(lab, private_run):
    lab.run_from_scratch()
    binary = lab.command([], [])[0]
    tmp = lab.folder / "tmp"
    tmp.mkdir()
    tmp.chmod(0o1777)
    os.link(binary, tmp / "millrace")
    lab.command = lambda prefix, arguments: [
        *after(f"mount --bind {tmp} /tmp"), "setpriv", f"--reuid={NOBODY}", "/tmp/millrace",
        *arguments]

    def launch(admin_path, **keywords):
        flags = ["-l", f"127.0.0.1:{free_port()}", "-b", lab.backend().address]
        return lab.launch(flags, admin_path, **keywords)

    folder = tmp / f"millrace-{NOBODY}"
    for path, variables in [(tmp / "millrace.sock", {"XDG_RUNTIME_DIR": "/tmp"}),
                            (folder / "admin.sock", {})]:
        proxy = launch(path, env={**os.environ, **variables})
        result = lab.run("ctl", "status", "--json", env={**os.environ, **variables})
        assert json.loads(result.stdout)["pid"] == proxy.status()["pid"]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    os.chown(folder, NOBODY - 1, -1)
    folder.chmod(0o777)
    assert lab.run("ctl", "status").returncode == 1
    assert launch(None).logged("there is no writable folder")


@pytest.mark.plain_build
def test_config_that_the_user_cannot_read_is_named_at_the_start(lab):
    require_root()
    path, admin_path, _ = lab.config([lab.backend()], user=str(NOBODY))
    path.chmod(0o600)
    proxy = lab.launch(["-c", path], admin_path)
    assert proxy.logged(f"user {NOBODY} cannot read {path}, so every reload will fail")
    assert lab.ctl(proxy, "reload").stderr.startswith(
        f"millrace: cannot read {path}: Permission denied\n")
