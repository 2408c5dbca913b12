"""Unix sockets on both sides."""
import grp
import os
import pwd
import signal
import socket
import stat
import time

import pytest

from harness import (eventually, fill, in_background, payload, read_exactly, read_to_end,
                     require_root, reset, round_trip, send_and_finish, unacknowledged)
from wire import read_v1, read_v2, v1


def unix_session(lab, front, back, **settings):
    """A new proxy and one session. Each side is "tcp", "file" or "abstract"."""
    def path(kind, name):
        return f"{'@' if kind == 'abstract' else ''}{lab.folder}/{name}"
    backend = lab.backend() if back == "tcp" else lab.backend(path=path(back, "back"))
    if front == "tcp":
        proxy = lab.start([backend], **settings)
        return proxy, *lab.session(proxy, backend)
    proxy = lab.start([backend], bind="unix:" + path(front, "front"), **settings)
    return proxy, lab.connect_unix(path(front, "front")), lab.keep(backend.accept())


@pytest.mark.every_path
@pytest.mark.parametrize("front, back",
                         [("file", "tcp"), ("tcp", "abstract"), ("abstract", "file")])
def test_streams_and_half_close(lab, front, back):
    proxy, client, server = unix_session(lab, front, back)
    round_trip(client, server)
    request, reply = payload(3 << 20, 1), payload(16 << 20, 2)
    sent = fill(server, reply)
    in_background(send_and_finish, client, request)
    assert read_to_end(server) == (request, "fin")
    in_background(send_and_finish, server, reply[sent:])
    assert read_to_end(client) == (reply, "fin")
    assert proxy.endings() == {"client_closed": 1}


@pytest.mark.every_path
def test_unix_backend_that_closes_with_input_unread_resets_the_client(lab):
    proxy, client, server = unix_session(lab, "tcp", "file")
    client.sendall(b"unread")
    assert server.recv(1) == b"u"
    server.sendall(b"cut sho")
    server.close()
    assert read_to_end(client) == (b"cut sho", "reset")
    assert proxy.endings() == {"backend_reset": 1}


@pytest.mark.every_path
def test_unix_client_gets_the_bytes_before_a_reset_and_then_an_error_on_writing(lab):
    proxy, client, server = unix_session(lab, "file", "tcp")
    server.sendall(b"cut sho")
    eventually(lambda: unacknowledged(server) == 0)
    reset(server)
    assert read_to_end(client)[0] == b"cut sho"
    with pytest.raises(BrokenPipeError):
        client.sendall(b"x")


@pytest.mark.every_engine
def test_unix_backend_that_stops_reading_can_still_finish_its_reply(lab):
    proxy, client, server = unix_session(lab, "tcp", "file")
    round_trip(client, server)
    server.shutdown(socket.SHUT_RD)
    client.sendall(b"unwanted")
    eventually(lambda: proxy.bytes_by_path()["copy"] == 16)
    for part in [b"one", b"two"]:
        server.sendall(part)
        assert read_exactly(client, 3) == part


@pytest.mark.every_engine
def test_slow_unix_reader_is_not_idle_and_a_stopped_one_is(lab):
    # Reading shows only when a whole kernel buffer is gone, and spliced ones can be very large.
    proxy, client, server = unix_session(lab, "file", "tcp", listener='idle_timeout = "700ms";',
                                         zero_copy="off")
    fill(server, bytes(32 << 20))
    for _ in range(20):
        read_exactly(client, 16384)
        time.sleep(0.1)  # the reader's pace
    assert proxy.status()["sessions"] == 1
    assert proxy.endings() == {"idle_timeout": 1}


@pytest.mark.every_engine
def test_sessions_spread_over_the_workers(lab):
    backend = lab.backend(path=lab.folder / "back")
    proxy = lab.start([backend], bind=f"unix:{lab.folder}/front", workers=4, pool="check = {};")
    backend.accept().close()
    for _ in range(40):
        round_trip(lab.connect_unix(lab.folder / "front"), lab.keep(backend.accept()))
    assert proxy.per_worker("sessions") == [10] * 4


@pytest.mark.every_engine
def test_burst_waits_for_a_backend_with_a_short_queue(lab):
    backend = lab.backend(path=lab.folder / "back", backlog=1)
    proxy = lab.start([backend], pool='retries = 0; connect_timeout = "1m";')
    clients = [lab.connect(proxy.port) for _ in range(12)]
    eventually(lambda: proxy.status()["sessions"] == 12)
    backend.greet(b"hi")
    assert [read_to_end(client) for client in clients] == [(b"hi", "fin")] * 12


def test_headers_from_and_about_unix_peers(lab):
    proxy, client, server = unix_session(lab, "file", "tcp", pool='send_proxy = "v2";',
                                         listener='allow = "unix"; per_client = { rate = 1; };')
    assert read_v2(server)[:2] == (None, None)
    round_trip(client, server)

    backend = lab.backend()
    lab.start([backend], bind=f"unix:{lab.folder}/trusted", pool='send_proxy = "v1";',
              listener='require_proxy_from = "unix";')
    for header in [v1("192.0.2.7"), b"PROXY UNKNOWN\r\n"]:
        lab.connect_unix(lab.folder / "trusted").sendall(header + b"x")
        server = lab.keep(backend.accept())
        assert (read_v1(server), read_exactly(server, 1)) == (header, b"x")


def test_stale_file_is_replaced_and_anything_else_is_not(lab):
    backend, path = lab.backend().greet(b"hi"), lab.folder / "front"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    proxy = lab.start([backend], bind=f"unix:{path}")
    assert stat.S_IMODE(path.stat().st_mode) == 0o660

    precious = lab.write("precious", "keep me")
    for taken, message in [(path, "in use"), (precious, "not a socket"),
                           (lab.folder / "no/folder", "create its folder")]:
        result = lab.run("-l", f"unix:{taken}", "-b", backend.address)
        assert result.returncode == 1 and message in result.stderr
    assert precious.read_text() == "keep me"
    with lab.connect_unix(path) as client:
        assert read_to_end(client) == (b"hi", "fin")
    proxy.check_and_stop()
    assert not path.exists()


def test_draining_instance_leaves_the_path_to_the_next(lab):
    old, client, server = unix_session(lab, "file", "tcp")
    old.signal(signal.SIGTERM)
    eventually(lambda: not (lab.folder / "front").exists())
    lab.start([lab.backend().greet(b"new")], bind=f"unix:{lab.folder}/front")
    round_trip(client, server)
    client.close()
    server.close()
    assert old.wait() == 0
    assert read_to_end(lab.connect_unix(lab.folder / "front")) == (b"new", "fin")


@pytest.mark.parametrize("top", [{}, {"user": "nobody"}])
def test_mode_and_owner(lab, top):
    require_root()
    lab.folder.chmod(0o1777)
    for _ in range(2):  # the second finds a stale socket that is not its user's
        proxy = lab.start([lab.backend()], bind=f"unix:{lab.folder}/front", **top,
                          listener='socket_mode = 0620; socket_owner = "daemon:mail";')
        proxy.signal(signal.SIGKILL)
        proxy.wait()
    status = os.stat(lab.folder / "front")
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (
        0o620, pwd.getpwnam("daemon").pw_uid, grp.getgrnam("mail").gr_gid)
