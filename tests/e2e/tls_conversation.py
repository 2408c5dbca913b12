"""TLS for the soak's conversations, which poll their sockets and end each direction apart."""
import contextlib
import random
import socket
import ssl

SERVER_NAME = "app.test"


def context_of(pem, is_server, version=ssl.TLSVersion.TLSv1_3):
    """One file has the key and the certificate of both sides, and so is their authority."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.load_cert_chain(pem)
    context.load_verify_locations(pem)
    context.maximum_version = version
    return context


class Secured:
    """Stands in for a socket. Only close_notify ends a stream, and a bare FIN reads as a reset.
    After BlockingIOError, send() or shutdown() must be repeated as it was."""

    def __init__(self, peer, context, session=None):
        is_server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self.peer, self.incoming, self.outgoing = peer, ssl.MemoryBIO(), ssl.MemoryBIO()
        self.fileno, self.setblocking = peer.fileno, peer.setblocking
        self.setsockopt = peer.setsockopt
        self.tls = context.wrap_bio(self.incoming, self.outgoing, is_server,
                                    None if is_server else SERVER_NAME, session)
        self.plain, self.unflushed, self.has_ended = bytearray(), b"", False
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                self.tls.do_handshake()
                break
            peer.sendall(self.outgoing.read())
            self.take_in()
        peer.sendall(self.outgoing.read())
        self.decrypt()

    def take_in(self):
        if not self.incoming.write(self.peer.recv(1 << 18)):
            raise ConnectionResetError("a FIN without close_notify")

    def decrypt(self):
        """Leaves OpenSSL no whole record, at which unwrap() would fail."""
        try:
            while data := self.tls.read(1 << 14):
                self.plain += data
        except ssl.SSLWantReadError:
            return
        except ssl.SSLZeroReturnError:
            pass
        except ssl.SSLError as error:
            raise AssertionError("a wrong record, or an alert") from error
        self.has_ended = True

    def pending(self):
        """Whether recv() has a result that polling would not show."""
        return self.has_ended or bool(self.plain)

    def recv(self, size):
        while not self.pending():
            self.take_in()
            self.decrypt()
        data, self.plain = self.plain[:size], self.plain[size:]
        return bytes(data)

    def flush(self):
        self.unflushed = memoryview(self.unflushed or self.outgoing.read())
        while self.unflushed:
            self.unflushed = self.unflushed[self.peer.send(self.unflushed):]

    def send(self, data):
        if not self.unflushed:
            self.tls.write(data)
        self.flush()
        return len(data)

    sendall = send

    def shutdown(self, how):
        """A FIN may follow close_notify at once, or only at the close."""
        with contextlib.suppress(ssl.SSLWantReadError):
            self.tls.unwrap()
        self.flush()
        if random.random() < 0.5:
            self.peer.shutdown(how)

    def cut_with_fin(self, patience):
        """Sends a FIN, perhaps within a record, and waits until the proxy ends the connection."""
        self.peer.settimeout(patience)
        try:
            self.peer.shutdown(socket.SHUT_WR)
            while self.peer.recv(1 << 18):
                pass
        except OSError as error:
            assert error.errno, "a session is stuck after a FIN without close_notify"
