"""usage: conversation.py HOST PORT PEM: a backend for the soak, which prints whatever is wrong.
On the next port it speaks TLS, with the certificate and key in that file.

A client's first bytes give the terms. Both sides then send seeded bytes, and check the other's.
Either resets unless it has finished, also when it is killed, so a clean end is always a whole one.
With TLS, it may send a FIN without close_notify in place of that reset.
"""
import random
import select
import socket
import socketserver
import ssl
import struct
import sys
import time

from harness import in_background, payload
from tls_peers import Cut, Secured

STOCK = memoryview(payload(8 << 20))
TERMS = struct.Struct("!IIIIf")  # a start in the stock; bytes up, down, and before a reset; a stall
NO_RESET = 2 ** 32 - 1
STUCK_AFTER = 120


def context_of(pem, is_server, version=ssl.TLSVersion.TLSv1_3):
    """One file has the key and the certificate of both sides, and so is their authority."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.load_cert_chain(pem)
    context.load_verify_locations(pem)
    context.maximum_version = version
    return context


class Polled(Secured):
    """TLS on a socket that may be non-blocking. After BlockingIOError, send() or shutdown() must
    be repeated as it was."""
    unflushed = b""

    def flush(self):
        self.unflushed = memoryview(self.unflushed or self.outgoing.read())
        while self.unflushed:
            self.unflushed = self.unflushed[self.peer.send(self.unflushed):]

    def decrypt(self, data):
        try:
            super().decrypt(data)
        except ssl.SSLError as error:
            raise AssertionError("a wrong record, or an alert") from error

    def pending(self):
        """Whether recv() has a result that polling would not show."""
        return self.has_ended or bool(self.plain)

    def send(self, data):
        if not self.unflushed:
            self.seal(data)
        self.flush()
        return len(data)

    def shutdown(self, how):
        """A FIN may follow close_notify at once, or only at the close."""
        super().shutdown(how)
        if random.random() < 0.5:
            self.peer.shutdown(how)

    def cut_with_fin(self):
        """Sends a FIN, perhaps within a record, and waits until the proxy ends the connection."""
        self.peer.settimeout(STUCK_AFTER)
        try:
            self.peer.shutdown(socket.SHUT_WR)
            while self.peer.recv(1 << 18):
                pass
        except OSError as error:
            assert error.errno, "a session is stuck after a FIN without close_notify"


def prepare(peer):
    """Keepalive, since the packet filter may drop a reset."""
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in [(socket.TCP_KEEPIDLE, 1), (socket.TCP_KEEPINTVL, 1),
                          (socket.TCP_KEEPCNT, 30), (socket.TCP_NODELAY, 1)]:
        peer.setsockopt(socket.SOL_TCP, option, value)
    peer.settimeout(STUCK_AFTER)


def converse(peer, unsent, expected, reset_after, stall, ends_last=False):
    """True if both streams were whole, False after a reset. One thread does it all, because a
    socket reports a reset only once. With `ends_last`, its FIN waits for the other's."""
    reads_from = time.monotonic() + stall
    poller, received, is_sending, is_receiving = select.poll(), 0, True, True
    is_tls = isinstance(peer, Polled)
    stops_short = is_tls and reset_after != NO_RESET and bool(unsent) and random.random() < 0.5
    if stops_short:  # between two records, where only the lack of close_notify shows the cut
        unsent, reset_after = unsent[:random.randrange(len(unsent))], NO_RESET
    peer.setblocking(False)
    while (is_sending or is_receiving) and received < reset_after:
        wait = reads_from - time.monotonic()
        may_send = is_sending and bool(unsent or not (ends_last and is_receiving))
        poller.register(peer, select.POLLOUT * may_send
                        | select.POLLIN * (is_receiving and wait <= 0))
        if is_tls and is_receiving and wait <= 0 and peer.pending():
            ready = [(peer, select.POLLIN)]
        else:
            ready = poller.poll(1000 * (wait if wait > 0 else STUCK_AFTER))
        assert ready or wait > 0, "a session is stuck"
        try:
            if is_receiving and ready and ready[0][1] & ~select.POLLOUT:
                data = peer.recv(1 << 18)
                assert data == expected[received:received + len(data)], "a wrong byte"
                assert data or received == len(expected), "a cut stream ended cleanly"
                received, is_receiving = received + len(data), bool(data)
            elif unsent and ready:
                unsent = unsent[peer.send(unsent[:1 << 18]):]
            elif ready and stops_short:
                break
            elif ready:
                peer.shutdown(socket.SHUT_WR)
                is_sending = False
        except BlockingIOError:
            continue
        except (OSError, Cut):
            return False
    if not (is_sending or is_receiving):
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 0, 0))
    elif stops_short or is_tls and random.random() < 0.5:
        peer.cut_with_fin()
    return not (is_sending or is_receiving)


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        prepare(self.request)
        terms = b""
        try:
            context = self.server.context
            peer = Polled(self.request, context).handshake() if context else self.request
            while data := peer.recv(TERMS.size - len(terms)):
                terms += data
                if len(terms) == TERMS.size:
                    start, up, down, reset_after, stall = TERMS.unpack(terms)
                    converse(peer, STOCK[start + 1:][:down], STOCK[start:][:up], reset_after, stall)
                    return
        except (OSError, Cut):
            return


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, address, context=None):
        super().__init__(address, Handler)
        self.context = context

    def shutdown_request(self, request):
        request.close()


if __name__ == "__main__":
    host, port, pem = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    in_background(Server((host, port + 1), context_of(pem, is_server=True)).serve_forever)
    with Server((host, port)) as server:
        print("listening", flush=True)
        server.serve_forever()
