"""What lies between the load and the proxy."""
import collections
import contextlib
import ctypes
import os
import subprocess
import sys

# `device` is the load's; `enter` runs a command on the proxy's side.
Network = collections.namedtuple("Network", "name proxy_ip load_ip device enter")
LOOPBACK = Network("loopback", "127.0.0.1", "127.0.0.1", "lo", [])
ISOLATED = "MILLRACE_BENCH_ISOLATED"


def isolate():
    """Runs this program anew in a network namespace of its own, which needs root."""
    if ISOLATED not in os.environ:
        os.environ[ISOLATED] = "1"
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv])


@contextlib.contextmanager
def own_namespace():
    """Moves this thread, and so what it starts, into a new network namespace. It needs root."""
    libc, new_network = ctypes.CDLL(None, use_errno=True), 0x40000000
    with open("/proc/thread-self/ns/net") as original:
        if libc.unshare(new_network) != 0:
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        try:
            subprocess.check_call(["ip", "link", "set", "lo", "up"])
            yield
        finally:
            libc.setns(original.fileno(), new_network)


@contextlib.contextmanager
def veth():
    """After isolate(). The proxy's side lasts as long as the process that holds it."""
    with subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; read end"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        network = Network("veth", "198.18.0.1", "198.18.0.2", "load",
                          ["nsenter", "--net", "--target", str(holder.pid)])
        subprocess.check_call(f"ip link add load type veth peer proxy netns {holder.pid}".split())
        for enter, device, ip in [([], "load", network.load_ip),
                                  (network.enter, "proxy", network.proxy_ip)]:
            # As on loopback, or a session per request would soon use up the ports.
            subprocess.check_call([*enter, "sh", "-ec", f"""
                ip link set lo up; ip address add {ip}/24 dev {device}
                ip link set {device} mtu 1500 up; echo 1 >/proc/sys/net/ipv4/tcp_tw_reuse"""])
        yield network
