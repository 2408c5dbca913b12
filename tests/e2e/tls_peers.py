"""Certificates made to order, and a TLS peer that can half-close and tell how a stream ended."""
import datetime
import ipaddress
import socket
import ssl
import threading

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from harness import PATIENCE, in_background

PEM = serialization.Encoding.PEM
VERSIONS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}


def in_days(days):
    return datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(days=days)


def alternative_name(text):
    if text[0].isdigit():
        return x509.IPAddress(ipaddress.ip_address(text))
    return x509.UniformResourceIdentifier(text) if "://" in text else x509.DNSName(text)


class Issued:
    """A key and its certificate. `cert`, `chain` and `key` are PEM; the chain has no root."""

    def __init__(self, *names, issuer=None, is_authority=False, days=(-1, 30), kind="ec",
                 common_name=None):
        self.private = (rsa.generate_private_key(65537, 2048) if kind == "rsa"
                        else ec.generate_private_key(ec.SECP256R1()))
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME,
                                                     common_name or names[0])])
        self.serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            (issuer or self).subject, self.subject, self.private.public_key(), self.serial,
            *[in_days(day).replace(tzinfo=None) for day in days]).add_extension(
                x509.BasicConstraints(is_authority, None), True)
        if names:
            builder = builder.add_extension(
                x509.SubjectAlternativeName(map(alternative_name, names)), False)
        self.certificate = builder.sign((issuer or self).private, hashes.SHA256())
        self.cert = self.certificate.public_bytes(PEM)
        self.chain = self.cert + issuer.chain if issuer else b""
        self.key = self.private.private_bytes(PEM, serialization.PrivateFormat.PKCS8,
                                              serialization.NoEncryption())
        self.both = (self.chain or self.cert) + self.key

    def issue(self, *names, **keywords):
        return Issued(*names, issuer=self, **keywords)

    def crl(self, *revoked, days=(-1, 30)):
        builder = x509.CertificateRevocationListBuilder().issuer_name(self.subject).last_update(
            in_days(days[0])).next_update(in_days(days[1]))
        for each in revoked:
            builder = builder.add_revoked_certificate(
                x509.RevokedCertificateBuilder().serial_number(each.serial).revocation_date(
                    in_days(-1)).build())
        return builder.sign(self.private, hashes.SHA256()).public_bytes(PEM)


def authority(name="root", issuer=None):
    return Issued(common_name=name, issuer=issuer, is_authority=True)


class Cut(Exception):
    """A FIN has come without close_notify."""


class Secured:
    """One end of a TLS connection, with a socket's methods. One thread may send while another
    receives. It is a server unless it has a `name` to verify, which may be empty."""

    def __init__(self, peer, context, name=None, session=None, piece=None):
        self.peer, self.piece = peer, piece
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self.outgoing, name is None, name or None,
                                    session)
        self.ciphering, self.sending = threading.Lock(), threading.Lock()
        self.plain, self.has_ended = bytearray(), False

    def __getattr__(self, name):
        return getattr(self.peer, name)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def flush(self):
        with self.ciphering:
            data = self.outgoing.read()
        for start in range(0, len(data), self.piece or len(data) or 1):
            self.peer.sendall(data[start:start + (self.piece or len(data))])

    def step(self):
        """Advances the handshake as far as it goes, sends nothing, and says if it is over."""
        try:
            return self.tls.do_handshake() is None
        except ssl.SSLWantReadError:
            return False

    def receive_more(self):
        if not (data := self.peer.recv(1 << 18)):
            raise Cut
        return data

    def handshake(self, sends_last=True):
        try:
            while not self.step():
                self.flush()
                self.incoming.write(self.receive_more())
        finally:
            if sends_last:
                self.flush()
        self.decrypt(b"")
        return self

    def decrypt(self, data):
        with self.ciphering:
            self.incoming.write(data)
            try:
                while chunk := self.tls.read(1 << 16):
                    self.plain += chunk
                self.has_ended = True
            except ssl.SSLZeroReturnError:
                self.has_ended = True
            except ssl.SSLWantReadError:
                pass

    def seal(self, data):
        """Makes records for flush() to send; for None, close_notify."""
        with self.ciphering:
            try:
                self.tls.unwrap() if data is None else self.tls.write(data)
            except ssl.SSLWantReadError:
                pass

    def sendall(self, data):
        with self.sending:
            for start in range(0, len(data), 1 << 18):
                self.seal(data[start:start + (1 << 18)])
                self.flush()

    def shutdown(self, how):
        with self.sending:
            self.seal(None)
            self.flush()

    def recv(self, size, flags=0):
        while not self.plain and not self.has_ended:
            self.decrypt(self.receive_more())
        data = bytes(self.plain[:size])
        if not flags & socket.MSG_PEEK:
            del self.plain[:size]
        return data


class Site:
    """An authority, and a certificate for a.test and 127.0.0.1, in root.pem and site.pem."""
    LISTENER = 'tls = { cert_file = "site.pem"; };'
    POOL = 'tls = { ca_file = "root.pem"; };'

    def __init__(self, lab):
        self.lab = lab
        self.root = authority()
        self.own = self.root.issue("a.test", "127.0.0.1")
        self.root_file = lab.write("root.pem", self.root.cert)
        self.own_file = lab.write("site.pem", self.own.both)

    def context(self, protocol, identity, version, alpn):
        context = ssl.SSLContext(protocol)
        context.load_verify_locations(cadata=self.root.cert.decode())
        context.maximum_version = VERSIONS[version]
        if identity:
            context.load_cert_chain(self.lab.write(f"peer-{identity.serial}.pem", identity.both))
        if alpn:
            context.set_alpn_protocols(alpn)
        return context

    def client_context(self, identity=None, version="1.3", alpn=None):
        return self.context(ssl.PROTOCOL_TLS_CLIENT, identity, version, alpn)

    def server_context(self, identity=None, version="1.3", alpn=None):
        return self.context(ssl.PROTOCOL_TLS_SERVER, identity or self.own, version, alpn)

    def connect(self, port, context=None, name="a.test", receive_buffer=None, **keywords):
        peer = self.lab.connect(port, receive_buffer=receive_buffer)
        return Secured(peer, context or self.client_context(), name, **keywords).handshake()

    def accept(self, backend, context=None, **keywords):
        peer = self.lab.keep(backend.accept())
        return Secured(peer, context or self.server_context(), **keywords).handshake()

    def settings(self, mode, listener="", pool=""):
        """For Lab.start(). The mode is "terminate", "originate" or "both"."""
        return {"listener": listener + self.LISTENER * (mode != "originate"),
                "pool": pool + self.POOL * (mode != "terminate")}

    def session(self, proxy, backend, mode, version="1.3", piece=None, receive_buffer=None):
        """Both outer ends of a new session."""
        if mode == "originate":
            client = self.lab.connect(proxy.port, receive_buffer=receive_buffer)
        else:
            client = self.connect(proxy.port, self.client_context(version=version), piece=piece,
                                  receive_buffer=receive_buffer)
        if mode == "terminate":
            return client, self.lab.keep(backend.accept())
        return client, self.accept(backend, self.server_context(version=version), piece=piece)

    def serve(self, context, handle):
        """A TLS backend that gives each client to `handle`, on a thread of its own."""
        def talk(peer):
            peer.settimeout(PATIENCE)
            with Secured(peer, context) as secured:
                handle(secured.handshake())
        return self.lab.backend().serve(lambda peer: in_background(talk, peer.dup()))
