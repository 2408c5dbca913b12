"""Little memory, long paths and crowds of checked transfers, for the tests and the benchmark."""
import contextlib
import os
import pathlib
import random
import re
import select
import socket
import struct
import subprocess
import time

MIB = 1 << 20
HERE, FAR = "198.18.0.1", "198.18.0.2"
PERIOD = 1048573  # prime, so that no lost or repeated block leaves the pattern in step
PIECE = 256 * 1024
STOCK = random.Random(0).randbytes(PERIOD)
STOCK += STOCK[:PIECE]


class Cgroup(list):
    """A new cgroup with a limit on "cpu" or "memory", as a command prefix that runs in it."""

    def __init__(self, controller, limit, name):
        v1 = pathlib.Path("/sys/fs/cgroup", controller)
        own = re.search(rf"[:,]{controller}[:,][^/]*/(.*)",
                        pathlib.Path("/proc/self/cgroup").read_text())
        self.is_v2, self.controller = not own, controller
        self.folder = (v1 / own[1] if own else v1.parent) / f"millrace-{os.getpid()}-{name}"
        self.folder.mkdir(exist_ok=True)
        if own and controller == "memory":  # v1 counts socket memory only once that has a limit
            (self.folder / "memory.kmem.tcp.limit_in_bytes").write_text(str(1 << 40))
        self.set_limit(limit)
        super().__init__(["sh", "-c", f'echo $$ >{self.folder}/cgroup.procs && exec "$@"', "sh"])

    def set_limit(self, limit, v2_name="max"):
        """None is no limit."""
        v1_name = {"cpu": "cfs_quota_us", "memory": "limit_in_bytes"}[self.controller]
        (self.folder / f"{self.controller}.{v2_name if self.is_v2 else v1_name}").write_text(
            str(limit or ("max" if self.is_v2 else -1)))

    def socket_bytes(self):
        """What the kernel has charged for the queues of TCP sockets."""
        if self.is_v2:
            counts = (self.folder / "memory.stat").read_text()
            return int(re.search(r"^sock (\d+)", counts, re.M)[1])
        return int((self.folder / "memory.kmem.tcp.usage_in_bytes").read_text())

    def close(self):
        with contextlib.suppress(FileNotFoundError):  # in v2, the controllers share a folder
            self.folder.rmdir()


@contextlib.contextmanager
def distance(program, milliseconds):
    """In a network namespace of one's own: FAR leads back to HERE, with that round trip."""
    with subprocess.Popen([program, "far", str(milliseconds)], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as delay:
        assert delay.stdout.readline()
        subprocess.check_call(["sh", "-ec", f"""ip address add {HERE} peer {FAR} dev far
                                                ip link set far mtu 1500 txqueuelen 8192 up"""])
        yield


class Transfer:
    """Seeded bytes from one socket to another. Every byte is checked, and a cut is an error."""

    def __init__(self, sender, receiver, size=1 << 60):
        self.sender, self.receiver, self.size = sender, receiver, size
        self.start = random.randrange(PERIOD)
        self.sent = self.received = 0
        sender.setblocking(False)
        receiver.setblocking(False)

    def send(self):
        offset = (self.start + self.sent) % PERIOD
        with contextlib.suppress(BlockingIOError):
            self.sent += self.sender.send(
                memoryview(STOCK)[offset:offset + min(self.size - self.sent, PIECE)])

    def receive(self, most=PIECE):
        with contextlib.suppress(BlockingIOError):
            data = self.receiver.recv(min(most, PIECE))
            assert data, "the stream ended early"
            assert STOCK.startswith(data, (self.start + self.received) % PERIOD), "a wrong byte"
            self.received += len(data)


def offered_window(peer):
    """What the other end of its connection lets it send."""
    info, snd_wnd = peer.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 256), 228
    return struct.unpack_from("I", info, snd_wnd)[0]


def carry(transfers, seconds, read=None, until=lambda: False):
    """Sends on all of them, and reads on those in `read` (by default, all) as fast as it can.
    Returns True as soon as those are complete or `until` holds, and False after that long."""
    read = transfers if read is None else read
    deadline = time.monotonic() + seconds
    left = {each for each in read if each.received < each.size}
    senders = {each.sender.fileno(): each for each in transfers if each.sent < each.size}
    receivers = {each.receiver.fileno(): each for each in left}
    with select.epoll() as poller:
        for fd in senders:
            poller.register(fd, select.EPOLLOUT)
        for fd in receivers:
            poller.register(fd, select.EPOLLIN)
        while (left or not read) and not until():
            if (wait := deadline - time.monotonic()) <= 0:
                return False
            for fd, _ in poller.poll(min(wait, 0.05), 64):
                transfer = senders.get(fd) or receivers[fd]
                transfer.send() if fd in senders else transfer.receive()
                if (transfer.sent if fd in senders else transfer.received) == transfer.size:
                    poller.unregister(fd)
                if transfer.received == transfer.size:
                    left.discard(transfer)
    return True


def carry_slowly(transfers, seconds, rate):
    """Sends as fast as it can, and reads that many bytes a second from each."""
    for _ in range(round(seconds * 10)):
        carry(transfers, 0.1, read=[])
        for transfer in transfers:
            transfer.receive(rate // 10)
