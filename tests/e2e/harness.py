"""Runs the real binary, and plays its clients and backends with plain sockets."""
import collections
import concurrent.futures
import contextlib
import ctypes
import errno
import fcntl
import http.client
import json
import os
import pathlib
import random
import re
import shutil
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
import time

import pytest

from scarcity import Cgroup

IS_EMULATED = "EMULATED" in os.environ
PATIENCE = 120 if IS_EMULATED else 20
ROOT = pathlib.Path(__file__).parents[2]
NEW_NETWORK = 0x40000000
KERNEL_HAS_TCX = [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] >= [6, 6]
libc = ctypes.CDLL(None, use_errno=True)


def eventually(condition, patience=PATIENCE, pause=0.005):
    """Polls for a state that raises no event, and returns it."""
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
    return result


def port_sequence():
    """Below the ephemeral range, in a block for each pytest process."""
    first = 20000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    while True:
        for port in range(first, first + 1000):
            with socket.socket() as probe, contextlib.suppress(OSError):
                probe.bind(("127.0.0.1", port))
                probe.close()
                yield port


free_port = port_sequence().__next__


def output_of(*command, **keywords):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, timeout=120,
                          **keywords).stdout


def payload(size, seed=0):
    return random.Random(seed).randbytes(size)


def in_background(function, *arguments):
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)
    threading.Thread(target=run, daemon=True).start()
    return future


def read_exactly(peer, size):
    data = bytearray()
    while len(data) < size:
        chunk = peer.recv(min(size - len(data), 1 << 20))
        assert chunk, f"the stream ended after {len(data)} of {size} bytes"
        data += chunk
    return bytes(data)


def read_to_end(peer):
    """The bytes, and how they ended: "fin" or "reset"."""
    data = bytearray()
    try:
        while chunk := peer.recv(1 << 20):
            data += chunk
    except ConnectionResetError:
        return bytes(data), "reset"
    return bytes(data), "fin"


def send_and_finish(peer, data):
    peer.sendall(data)
    peer.shutdown(socket.SHUT_WR)


def round_trip(client, server):
    client.sendall(b"ping")
    assert read_exactly(server, 4) == b"ping"
    server.sendall(b"pong")
    assert read_exactly(client, 4) == b"pong"


def reset(peer):
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.close()


def unacknowledged(peer):
    return struct.unpack("i", fcntl.ioctl(peer, termios.TIOCOUTQ, b"0000"))[0]


class Streams:
    """Keeps seeded data flowing both ways through sessions, and checks every byte of it."""

    def __init__(self, sessions, sizes=(1, 300, 5000, 70000, 400000)):
        self.stopping = threading.Event()
        self.received = 0
        flows = [flow for ends in sessions for flow in [ends, ends[::-1]]]
        self.tasks = [in_background(task, end, seed, sizes) for seed, flow in enumerate(flows)
                      for task, end in zip([self.send, self.receive], flow)]

    def pieces(self, seed, sizes):
        source, stock = random.Random(seed), payload(2 * max(sizes), seed)
        while True:
            start = source.randrange(max(sizes))
            yield stock[start:start + source.choice(sizes)]

    def send(self, end, seed, sizes):
        for piece in self.pieces(seed, sizes):
            if self.stopping.wait(0.002):  # its pace
                return end.shutdown(socket.SHUT_WR)
            end.sendall(piece)

    def receive(self, end, seed, sizes):
        for piece in self.pieces(seed, sizes):
            if not end.recv(1, socket.MSG_PEEK):
                return self.stopping.is_set()
            assert read_exactly(end, len(piece)) == piece
            self.received += len(piece)

    def finish(self):
        self.stopping.set()
        assert False not in [task.result(PATIENCE) for task in self.tasks] and self.received


class Callers:
    """Opens one short session after another, each of which must get that answer."""

    def __init__(self, port, expected):
        self.stopping = threading.Event()
        self.task = in_background(self.call, port, expected)

    def call(self, port, expected):
        for count in range(100000):
            if self.stopping.wait(0.001):  # its pace
                return count
            with socket.create_connection(("127.0.0.1", port), PATIENCE) as client:
                send_and_finish(client, b"x")
                assert read_to_end(client) == (expected, "fin")

    def finish(self):
        self.stopping.set()
        assert self.task.result(PATIENCE) > 0


def fill(peer, data):
    """Sends until nothing has been taken for a moment, and returns how much was."""
    sent = 0
    peer.settimeout(0.2)
    with contextlib.suppress(TimeoutError):
        while sent < len(data):
            sent += peer.send(memoryview(data)[sent:sent + (1 << 20)])
    peer.settimeout(PATIENCE)
    return sent


def leave_unfinished(backed_up, half_closed, resetting):
    """Brings three sessions into those states. Returns the data, and how much the first took."""
    data = payload(32 << 20)
    amount = fill(backed_up[1], data)
    half_closed[0].shutdown(socket.SHUT_WR)
    assert read_to_end(half_closed[1]) == (b"", "fin")
    resetting[1].sendall(data[:60000])
    eventually(lambda: unacknowledged(resetting[1]) == 0)
    reset(resetting[1])
    return data, amount


def gather(proxy, worker, count):
    """Moves all sessions to that worker. One that is still dialling needs a second order."""
    def arrived():
        proxy.command("move", 1 - worker, worker)
        return proxy.per_worker("sessions")[worker] == count
    eventually(arrived)


def require_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


def set_ephemeral_ports(first, last):
    """Only within the `private_network` fixture."""
    assert os.readlink("/proc/thread-self/ns/net") != os.readlink(f"/proc/{os.getppid()}/ns/net")
    pathlib.Path("/proc/sys/net/ipv4/ip_local_port_range").write_text(f"{first} {last}")


def denying(**errors):
    """A command prefix under which each named syscall fails with that errno."""
    script = pathlib.Path(__file__).with_name("deny.py")
    return [sys.executable, script, json.dumps(errors)]


@contextlib.contextmanager
def frozen(thread):
    """Stops one thread of a child process, and leaves its others running."""
    seize, interrupt, detach, all_children = 0x4206, 0x4207, 17, 0x40000000
    if libc.ptrace(seize, thread, None, None) != 0:
        pytest.skip("needs ptrace")
    libc.ptrace(interrupt, thread, None, None)
    os.waitpid(thread, all_children)
    try:
        yield
    finally:
        libc.ptrace(detach, thread, None, None)


@contextlib.contextmanager
def stopped(proxy):
    """Everything sent meanwhile is found at once."""
    proxy.signal(signal.SIGSTOP)
    eventually(lambda: open(f"/proc/{proxy.process.pid}/stat").read().split()[2] == "T")
    try:
        yield
    finally:
        proxy.signal(signal.SIGCONT)


@contextlib.contextmanager
def inner_end(proxy, outer_end):
    """A copy of the socket that the proxy has opposite that one."""
    pidfd_getfd, process = 438, os.pidfd_open(proxy.process.pid)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, process)
        for number in os.listdir(f"/proc/{proxy.process.pid}/fd"):
            copy = libc.syscall(pidfd_getfd, process, int(number), 0)
            if copy < 0:
                continue
            stack.callback(os.close, copy)
            with contextlib.suppress(OSError):
                inner = socket.socket(fileno=copy)
                stack.callback(inner.detach)
                if inner.getpeername() == outer_end.getsockname():
                    break
        else:
            raise AssertionError("the proxy has no such socket")
        yield inner


class Backend:
    def __init__(self, host="127.0.0.1", port=None, backlog=4096, path=None):
        if path:
            self.address = f"unix:{path}"
            place, family = str(path).replace("@", "\0"), socket.AF_UNIX
        else:
            self.port = port or free_port()
            self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
            place, family = (host, self.port), socket.AF_INET6 if ":" in host else socket.AF_INET
        self.listener = socket.create_server(place, family=family, backlog=backlog)
        self.listener.settimeout(PATIENCE)

    def accept(self):
        peer = self.listener.accept()[0]
        peer.settimeout(PATIENCE)
        if peer.family != socket.AF_UNIX:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return peer

    def serve(self, handle):
        def loop():
            self.listener.settimeout(None)
            while True:
                with self.listener.accept()[0] as peer, contextlib.suppress(OSError):
                    handle(peer)
        in_background(loop)
        return self

    def greet(self, text):
        """From now on, sends each connection the text and closes it."""
        return self.serve(lambda peer: peer.sendall(text))

    def answer(self, text):
        """The same, once the client has finished."""
        return self.serve(lambda peer: read_to_end(peer) and peer.sendall(text.encode()))

    def close(self):
        with contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


def group(**settings):
    return "{ " + "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}; "
                          for name,
                          value in settings.items()) + "}"


class Checked:
    """A backend that tells each client its name and then echoes. CHECK, on another port, passes
    while `is_up`."""
    CHECK = """check = { type = "send_expect"; steps = { expect = "up"; }; interval = "20ms";
                         timeout = "20s"; rise = 1; fall = 1; };"""

    def __init__(self, lab, name, is_up, settings):
        self.is_up = is_up
        self.name = name.encode()
        self.service = lab.backend().serve(lambda peer: in_background(self.talk, peer.dup()))
        self.health = lab.backend().serve(lambda peer: peer.sendall(b"up" * self.is_up))
        self.address = group(address=self.service.address, name=name, check_port=self.health.port,
                             **settings)

    def talk(self, peer):
        with peer:
            peer.sendall(self.name)
            while data := peer.recv(1 << 16):
                peer.sendall(data)


def echoes(client):
    client.sendall(b"ping")
    return read_exactly(client, 4) == b"ping"


class Proxy:
    def __init__(self, command, admin_path, port, **popen):
        self.admin_path = admin_path
        self.port = port
        self.lines = []
        self.lingers = False
        self.warm_up_bytes = 0  # each way, from make_fast()
        self.changed = threading.Condition()
        self.reading = threading.Event()
        self.reading.set()
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **popen)
        self.reader = in_background(self.read_log)

    def read_log(self):
        with self.process.stderr:
            while self.reading.wait() and (line := self.process.stderr.readline()):
                with self.changed:
                    self.lines.append(line)
                    self.changed.notify_all()

    def logged(self, text):
        return [line for line in self.lines if text in line]

    def wait_for_log(self, text):
        with self.changed:
            assert self.changed.wait_for(lambda: self.logged(text), PATIENCE), self.lines
        return self.logged(text)[0]

    def wait_until_ready(self):
        self.ready_line = self.wait_for_log(" ready: ")
        self.idle_descriptors = self.descriptors()

    def resident(self):
        return int(pathlib.Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * 4096

    def ask(self, request):
        with socket.socket(socket.AF_UNIX) as admin:
            admin.settimeout(PATIENCE)
            admin.connect(str(self.admin_path))
            admin.sendall(request)
            return json.loads(read_to_end(admin)[0])

    def command(self, *words):
        return self.ask(json.dumps([str(word) for word in words]).encode() + b"\n")

    def get(self, path, method="GET"):
        """The code and the body from the status port."""
        connection = http.client.HTTPConnection("127.0.0.1", self.status_port, timeout=PATIENCE)
        with contextlib.closing(connection):
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metrics(self):
        """Each value, by its name and labels as they are written."""
        lines = self.get("/metrics")[1].splitlines()
        return {line.rsplit(" ", 1)[0]: float(line.split()[-1]) for line in lines if line[0] != "#"}

    def status(self):
        return self.command("status")

    def per_worker(self, name):
        return [worker[name] for worker in self.status()["workers"]]

    def bytes_by_path(self):
        workers = self.per_worker("bytes_in") + self.per_worker("bytes_out")
        return {path: sum(worker[path] for worker in workers) for path in workers[0]}

    def fast_outcomes(self):
        return {name: count for name, count in self.status()["fast_outcomes"].items() if count}

    def talk_until_settled(self, *sessions):
        """Makes round trips until each of those new sessions is fast, or has a reason not to be."""
        def has_settled():
            for ends in sessions * 6:
                round_trip(*ends)
                self.warm_up_bytes += 4
            return sum(self.fast_outcomes().values()) >= expected
        expected = sum(self.fast_outcomes().values()) + len(sessions)
        eventually(has_settled, pause=0)

    def make_fast(self, *sessions):
        before = self.fast_outcomes().get("fast", 0)
        self.talk_until_settled(*sessions)
        assert self.fast_outcomes().get("fast") == before + len(sessions), self.fast_outcomes()

    def backends(self):
        return self.status()["pools"][0]["backends"]

    def states(self):
        return [backend["state"] for backend in self.backends()]

    def wait_for_states(self, *states):
        eventually(lambda: self.states() == list(states))

    def wait_for_queue(self, length):
        eventually(lambda: sum(pool["queued"] for pool in self.status()["pools"]) == length)

    def endings(self):
        """How the sessions ended, once they all have."""
        eventually(lambda: self.status()["sessions"] == 0)
        return {reason: count for reason, count in self.status()["endings"].items() if count}

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def cpu_seconds(self):
        fields = pathlib.Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def assert_no_spin(self):
        span, share = (2, 0.75) if IS_EMULATED else (0.5, 0.2)
        before = self.cpu_seconds()
        time.sleep(span)  # that is measured
        assert self.cpu_seconds() - before < span * share

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self):
        self.reading.set()
        status = self.process.wait(PATIENCE)
        self.reader.result(PATIENCE)
        assert not self.logged("Sanitizer") and not self.logged("runtime error"), self.lines
        return status

    def stop(self):
        self.signal(signal.SIGTERM)
        assert self.wait() == 0, self.lines

    def holds_nothing(self):
        status = self.status()
        counts = [status["sessions"]]
        counts += [worker[name] for worker in status["workers"]
                   for name in ["sessions", "pipes_lent", "buffers_lent"]]
        counts += [listener["sessions"] for listener in status["listeners"]]
        counts += [backend["sessions"] for pool in status["pools"] for backend in pool["backends"]]
        pooled = 2 * sum(worker["pipes_open"] for worker in status["workers"])
        return not any(counts) and self.descriptors() - pooled <= self.idle_descriptors

    def check_and_stop(self):
        """How every test ends, unless it has waited for the exit itself."""
        if self.process.returncode is not None:
            return
        try:
            if self.lingers:
                assert self.wait() == 0, self.lines
                return
            if self.admin_path:
                eventually(self.holds_nothing)
            self.stop()
        finally:
            self.process.kill()
            print("".join(self.lines[-60:]))


class Lab:
    """One test's proxies and sockets. Sockets are closed first, then the proxies are checked."""

    def __init__(self, binary, folder, settings):
        self.binary = binary
        self.confine = binary.with_name("confine")
        self.folder = folder
        self.settings = {name: value for name, value in settings.items() if name != "fast_path"}
        self.fast_path = settings.get("fast_path")  # for every listener, unless it is None
        self.proxies = []
        self.closing = []

    def keep(self, closable):
        self.closing.append(closable)
        return closable

    def backend(self, *arguments, **keywords):
        return self.keep(Backend(*arguments, **keywords))

    def dead_backend(self):
        backend = self.backend()
        backend.close()
        return backend

    def silent_backend(self):
        """With its accept queue full, the kernel drops further SYNs."""
        backend = self.backend(backlog=0)
        self.connect(backend.port)
        return backend

    def checked(self, name, is_up=True, **settings):
        return Checked(self, name, is_up, settings)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def command(self, prefix, arguments):
        """The plain build runs under the profile for containers. The sanitizers need more calls."""
        if "sanitized" in str(self.binary):
            return [*prefix, self.binary, *arguments]
        return [*prefix, self.confine, ROOT / "deploy/seccomp/millrace.json", self.binary,
                *arguments]

    def run_from_scratch(self):
        """For other users, who may not be able to reach the checkout."""
        require_root()
        copy = shutil.copy(self.binary, self.folder)
        self.command = lambda prefix, arguments: [*prefix, copy, *arguments]

    def run(self, *arguments, prefix=(), **keywords):
        result = subprocess.run(self.command(prefix, arguments), capture_output=True, text=True,
                                timeout=PATIENCE, **keywords)
        assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr
        return result

    def launch(self, arguments, admin_path=None, port=None, prefix=(), **popen):
        proxy = Proxy(self.command(prefix, arguments), admin_path, port, **popen)
        proxy.prefix = prefix if isinstance(prefix, Cgroup) else ()  # for its successors
        self.proxies.append(proxy)
        proxy.wait_until_ready()
        return proxy

    def config(self, backends, listener="", pool="", bind="127.0.0.1:{port}", body=None, port=None,
               has_pool=True, **top):
        """Writes a config. Returns its path, its admin socket and its port."""
        port = port or free_port()
        admin_path = self.folder / f"admin-{len(self.proxies)}.sock"
        top = {"workers": 1, "admin_socket": str(admin_path), **self.settings, **top}
        text = "".join(f"{name} = {json.dumps(value)};\n" for name, value in top.items())
        if self.fast_path:
            text += f"""defaults = {{ listener = {
                group(fast_path=self.fast_path, fast_path_max_rtt="off")}; }};\n"""
        items = ", ".join(item if "{" in item else f'"{item}"'
                          for item in [getattr(each, "address", each) for each in backends])
        listener += 'pool = "main";' * has_pool
        text += body or f"""
            listeners = {{ main = {{ bind = ["{bind}"]; {listener} }}; }};
            pools = {{ main = {{ backends = ({items}); {pool} }}; }};"""
        text = text.replace("{port}", str(port))
        return self.write(f"config-{len(self.proxies)}.conf", text), admin_path, port

    def start(self, backends, prefix=(), **settings):
        path, admin_path, port = self.config(backends, **settings)
        proxy = self.launch(["-c", path], admin_path, port, prefix)
        proxy.config_path = path
        return proxy

    def rewrite(self, proxy, backends, **settings):
        """Replaces its config with one that has the same port and admin socket."""
        settings = {"port": proxy.port, "admin_socket": str(proxy.admin_path), **settings}
        self.config(backends, **settings)[0].replace(proxy.config_path)

    def reload(self, proxy, backends, **settings):
        self.rewrite(proxy, backends, **settings)
        return "error" not in proxy.command("reload")

    def take_over(self, old, backends=None, lingers=False, **settings):
        """Returns the successor, once the old process has exited; or if it `lingers` for its TLS
        connections, has let go of all else. It must then exit by the end of the test."""
        if backends is not None:
            self.rewrite(old, backends, **settings)
        new = self.launch(["-c", old.config_path, "--takeover"], old.admin_path, old.port,
                          old.prefix)
        new.config_path = old.config_path
        if lingers:
            old.wait_for_log("staying to cipher")
            old.lingers = True
        else:
            assert old.wait() == 0, old.lines
        return new

    def start_watched(self, backends, **settings):
        """With a status port."""
        status_port = free_port()
        proxy = self.start(backends, status_listen=f"127.0.0.1:{status_port}", **settings)
        proxy.status_port = status_port
        return proxy

    def ctl(self, proxy, *words):
        return self.run("ctl", "--socket", proxy.admin_path, *map(str, words))

    def connect(self, port, host="127.0.0.1", receive_buffer=None, source=None):
        client = self.keep(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
        if source:
            client.bind((source, 0))
        if receive_buffer:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.settimeout(PATIENCE)
        client.connect((host, port))
        return client

    def connect_unix(self, path):
        client = self.keep(socket.socket(socket.AF_UNIX))
        client.settimeout(PATIENCE)
        client.connect(str(path).replace("@", "\0"))
        return client

    def fetch(self, port, host="127.0.0.1"):
        """What a greeting backend says. The reset may come before connect() has returned."""
        try:
            with self.connect(port, host) as client:
                return read_to_end(client)
        except ConnectionResetError:
            return b"", "reset"

    def answers(self, proxy, count):
        """What greeting backends say to that many clients, counted."""
        return collections.Counter(self.fetch(proxy.port)[0].decode() for _ in range(count))

    def ask(self, port, data, source=None):
        """What an answering backend says to that, or "reset"."""
        try:
            with self.connect(port, source=source) as client:
                send_and_finish(client, data)
                answer, ending = read_to_end(client)
        except OSError as error:
            if error.errno not in [errno.ECONNRESET, errno.EPIPE, errno.ENOTCONN]:
                raise
            return "reset"
        return answer.decode() if ending == "fin" else ending

    def visit(self, proxy, **keywords):
        """A session with a Checked backend whose name is one letter, and that name."""
        client = self.connect(proxy.port, **keywords)
        return client, read_exactly(client, 1).decode()

    def names(self, proxy, count):
        """Those that short sessions reach, one after another."""
        names = ""
        for _ in range(count):
            client, name = self.visit(proxy)
            send_and_finish(client, b"")
            assert read_to_end(client) == (b"", "fin")
            client.close()
            names += name
        return names

    def new_session(self, proxy, backend, **keywords):
        """Both outer ends of a session that has carried nothing yet."""
        client = self.connect(proxy.port, **keywords)
        return client, self.keep(backend.accept())

    def session(self, proxy, backend, **keywords):
        """Both outer ends of a new session. If the lab has the fast path, it is on it."""
        ends = self.new_session(proxy, backend, **keywords)
        if self.fast_path:
            proxy.make_fast(ends)
        return ends

    def relay(self, receive_buffer=None, **settings):
        """A new proxy with one session: the proxy, the client's end and the backend's end."""
        self.main_backend = self.backend()
        proxy = self.start([self.main_backend], **settings)
        return proxy, *self.session(proxy, self.main_backend, receive_buffer=receive_buffer)

    def close(self):
        with contextlib.ExitStack() as stack:
            for proxy in self.proxies:
                stack.callback(proxy.check_and_stop)
            for closable in self.closing:
                stack.callback(closable.close)
