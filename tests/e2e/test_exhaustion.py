"""Something runs out: new work is shed with a reason, nothing spins, and it recovers by itself."""
import contextlib
import errno
import os
import resource
import select
import signal
import sys

import pytest

from harness import (PATIENCE, denying, eventually, frozen, group, in_background, output_of,
                     payload, read_exactly, read_to_end, reset, round_trip,
                     set_ephemeral_ports)
from servers import serving

pytestmark = pytest.mark.every_engine
MIB = 1 << 20
STRANGER = 2000000 + os.getpid()  # a user with no other process, since some limits are per user
AS_STRANGER = ["setpriv", f"--reuid={STRANGER}", f"--regid={STRANGER}", "--clear-groups"]


def pass_bulk(client, server):
    data = payload(4 * MIB)
    sending = in_background(server.sendall, data)
    assert read_exactly(client, len(data)) == data
    sending.result()


@contextlib.contextmanager
def lowered(proxy, limit, value):
    before = resource.prlimit(proxy.process.pid, limit)
    resource.prlimit(proxy.process.pid, limit, (value, before[1]))
    yield
    resource.prlimit(proxy.process.pid, limit, before)


@pytest.mark.parametrize("spare", [0, 1])
def test_descriptors(lab, spare):
    backend, checked = lab.backend(), lab.backend().greet(b"")
    proxy = lab.start([backend], pool=f"""connect_timeout = "1m";
        check = {{ interval = "20ms"; timeout = "5s"; fall = 1; port = {checked.port}; }};""")
    client, server = lab.session(proxy, backend)
    with lowered(proxy, resource.RLIMIT_NOFILE, proxy.idle_descriptors + 2 + spare):
        waiting = [lab.connect(proxy.port) for _ in range(10)]
        proxy.wait_for_log("Too many open files; open sessions go on")
        asking = in_background(proxy.status)
        proxy.assert_no_spin()
        round_trip(client, server)
    backend.greet(b"served")
    assert [read_to_end(each) for each in waiting] == [(b"served", "fin")] * 10
    assert asking.result()["pools"][0]["backends"][0]["connect_failures"] == 0
    assert len(proxy.logged("Too many open files")) <= 2 and not proxy.logged("is down")


def test_ephemeral_ports(private_network, lab):
    set_ephemeral_ports(40000, 40009)
    backend, front = lab.backend(), lab.folder / "front"
    proxy = lab.start([backend], bind=f"unix:{front}", pool='connect_timeout = "1s";')
    sessions = [(lab.connect_unix(front), lab.keep(backend.accept())) for _ in range(10)]
    surplus = [lab.connect_unix(front) for _ in range(20)]
    proxy.assert_no_spin()
    assert [read_to_end(client)[0] for client in surplus] == [b""] * 20
    eventually(lambda: proxy.status()["endings"]["out_of_resources"] == 20)
    reset(sessions[0][1])
    round_trip(lab.connect_unix(front), lab.keep(backend.accept()))
    assert proxy.backends()[0]["connect_failures"] == 0


def test_clients_go_to_the_backends_that_still_have_ports(private_network, lab):
    set_ephemeral_ports(40000, 40009)
    full, other, front = lab.backend(), lab.backend().greet(b"other"), lab.folder / "front"
    for _ in range(10):
        lab.connect(full.port)
    proxy = lab.start([full, group(address=other.address, backup=True)], bind=f"unix:{front}")
    assert {read_to_end(lab.connect_unix(front)) for _ in range(5)} == {(b"other", "fin")}
    assert proxy.states() == ["up", "up"] and proxy.backends()[0]["connect_failures"] == 0


def test_a_source_without_ports_does_not_hold_up_the_others(private_network, lab):
    set_ephemeral_ports(40000, 40039)
    backend, front = lab.backend(), lab.folder / "front"
    for _ in range(40):
        lab.connect(backend.port)
        lab.keep(backend.accept())
    proxy = lab.start([backend.greet(b"served")], bind=f"unix:{front}",
                      pool='source = ["127.0.0.1", "127.0.0.9"]; connect_timeout = "20s";')
    clients = [lab.connect_unix(front) for _ in range(20)]
    assert {read_to_end(client) for client in clients} == {(b"served", "fin")}
    assert proxy.backends()[0]["connect_failures"] == 0


def test_pipe_pages_of_a_user(lab):
    hog = """import fcntl, os, signal
try:
    while True: fcntl.fcntl(os.pipe()[1], fcntl.F_SETPIPE_SZ, 1 << 20)
except PermissionError: [os.pipe() for _ in range(20)]
print("full", flush=True); signal.pause()"""
    lab.run_from_scratch()
    with serving("full", *AS_STRANGER, sys.executable, "-c", hog, cwd="/"):
        proxy, client, server = lab.relay(prefix=AS_STRANGER)
        assert "fs.pipe-user-pages-soft" in proxy.ready_line
        pass_bulk(client, server)
        assert proxy.bytes_by_path()["splice"] == 0
        proxy.assert_no_spin()
    eventually(lambda: pass_bulk(client, server) or proxy.bytes_by_path()["splice"] > 0)


def test_locked_memory(lab):
    lab.run_from_scratch()
    proxy, client, server = lab.relay(prefix=[*denying(pipe2=errno.EMFILE), "prlimit",
                                              "--memlock=262144", *AS_STRANGER])
    pass_bulk(client, server)
    assert proxy.bytes_by_path()["copy"] > 3 * MIB
    proxy.assert_no_spin()


@pytest.mark.plain_build
def test_threads(lab):
    def limit_to(count):
        return [*AS_STRANGER, "prlimit", f"--nproc={count}:100"]
    lab.run_from_scratch()
    backend, log = lab.backend(), lab.folder / "access.log"
    result = lab.run("-c", lab.config([backend], workers=4)[0], prefix=limit_to(3))
    assert result.returncode == 1 and "limit on processes" in result.stderr

    proxy = lab.start([backend], prefix=limit_to(3))
    client, server = lab.session(proxy, backend)
    pass_bulk(client, server)
    assert not lab.reload(proxy, [backend], access_log=str(log))
    proxy.wait_for_log("limit on processes")
    round_trip(client, server)
    output_of(*AS_STRANGER, "prlimit", "--nproc=100", f"--pid={proxy.process.pid}")
    assert "error" not in proxy.command("reload")
    reset(client)
    eventually(lambda: "client_reset" in log.read_text())
    proxy.idle_descriptors += 1


def test_more_completions_than_the_queue_holds(lab):
    backend = lab.backend()
    proxy = lab.start([backend])
    sessions = [lab.session(proxy, backend) for _ in range(1500)]
    ends = [end for session in sessions for end in session]
    for turn in range(5):  # the later ones meet repeating receives
        with frozen(proxy.per_worker("thread")[0]):
            for end in ends:
                end.sendall(b"%d" % turn)
        assert {read_exactly(end, 1) for end in ends} == {b"%d" % turn}
    with frozen(proxy.per_worker("thread")[0]):
        for client, server in sessions:
            server.sendall(b"last")
            reset(server)
    assert {read_to_end(client) for client, _ in sessions} == {(b"last", "reset")}


@pytest.mark.plain_build
def test_failed_allocations(lab):
    backend = lab.backend()
    proxy = lab.start([backend])
    client, server = lab.session(proxy, backend)
    with lowered(proxy, resource.RLIMIT_DATA, 1), contextlib.ExitStack() as stack:
        watched = select.poll()
        with contextlib.suppress(ConnectionResetError):
            for _ in range(3000):
                watched.register(stack.enter_context(lab.connect(proxy.port)), select.POLLIN)
            assert watched.poll(PATIENCE * 1000)
        proxy.signal(signal.SIGHUP)
        proxy.wait_for_log("the reload failed")
        round_trip(client, server)
        proxy.assert_no_spin()
    assert proxy.status()["endings"]["out_of_resources"] > 0 and proxy.logged("out of memory")
    assert lab.reload(proxy, [lab.backend().greet(b"again")])
    assert lab.fetch(proxy.port) == (b"again", "fin")
    pass_bulk(client, server)


def test_epoll_watches(lab):
    backend = lab.backend()
    proxy = lab.start([backend], prefix=denying(epoll_ctl_from_64=errno.ENOSPC))
    sessions = [lab.session(proxy, backend) for _ in range(40)]
    for session in sessions:
        round_trip(*session)
    proxy.assert_no_spin()
    for client, _ in sessions:
        reset(client)
    assert {read_to_end(server) for _, server in sessions} == {(b"", "reset")}
    eventually(lambda: proxy.descriptors() < 60)
