"""The examples for particular jobs, with loopback addresses in place of theirs."""
import os
import ssl
import subprocess
import time

import pytest

from harness import (ROOT, echoes, eventually, in_background, output_of, read_exactly, read_to_end,
                     round_trip)
from servers import (certificate, curl, nginx, postgres, postgres_tool, redis, sql,
                     tls_example_files)

HOSTS = [f"127.0.2.{number}" for number in [11, 12, 13]]
SSL_REQUEST = bytes.fromhex("00000008 04d2162f")  # how PostgreSQL's clients ask for TLS
pytestmark = pytest.mark.usefixtures("private_network")


def start(lab, name, **keywords):
    text = (ROOT / "config" / name).read_text().replace("192.0.2.", "127.0.2.")
    text = text.replace("workers = 1;", "")
    path, admin_path, _ = lab.config([], body=text.replace("/etc/kubernetes/pki", str(lab.folder)),
                                     workers=2)
    return lab.launch(["-c", path], admin_path, **keywords)


def answering_by_file(lab, port, *paths, tls=""):
    """nginx, which gives 200 for a path if the file HOST.PATH exists, and otherwise 503."""
    listens = "".join(f"listen {host}:{port} {'ssl' if tls else ''};" for host in HOSTS)
    for path in paths:
        lab.write(path, "")
    return nginx(lab, f"""server {{ {listens} {tls}
        location ~ ^/(\\w*)$ {{ if (-f {lab.folder}/$server_addr.$1) {{ return 200 $server_addr; }}
                               return 503; }} }}""")


def server_at(port):
    return sql(port, "select host(inet_server_addr())")


def test_postgres_primary_and_replicas(lab):
    rules = "host all millrace all scram-sha-256\nhost all test all trust"
    with postgres(lab, 5432, host=HOSTS[1], rules=rules) as primary:
        sql(5432, "create user millrace password 'pw'", host=HOSTS[1])
        with postgres(lab, 5432, host=HOSTS[0], rules=rules, follows=(HOSTS[1], 5432)):
            proxy = start(lab, "postgres.conf", env={**os.environ, "POSTGRES_PASSWORD": "pw"})
            assert (server_at(5000), server_at(5001)) == (HOSTS[1], HOSTS[0])
            primary.terminate()
            primary.wait()
            sql(5432, "select pg_promote()", host=HOSTS[0])
            assert server_at(5000) == HOSTS[0]
            proxy.wait_for_log("backend db1 of pool replicas is down: it is a primary")
            assert server_at(5001) == HOSTS[0]


def test_patroni(lab):
    """Patroni's REST API is played by nginx, in front of real servers."""
    def psql(port):
        return [postgres_tool("psql"), "-h", "127.0.0.1", "-p", str(port), "-U", "test", "-At",
                "postgres", "-c"]

    with postgres(lab, 5432, host=HOSTS[0]), postgres(lab, 5432, host=HOSTS[1]), answering_by_file(
            lab, 8008, f"{HOSTS[0]}.primary", f"{HOSTS[1]}.replica"):
        proxy = start(lab, "patroni.conf")
        assert (server_at(5000), server_at(5001)) == (HOSTS[0], HOSTS[1])
        proxy.endings()
        with subprocess.Popen([*psql(5000), "select pg_sleep(60)"]) as writer:
            eventually(lambda: proxy.backends()[0]["sessions_total"] == 2)
            (lab.folder / f"{HOSTS[0]}.primary").unlink()
            demoted = time.monotonic()
            assert writer.wait(20) != 0
            print(f"cut after {time.monotonic() - demoted:.2f} s")
        with subprocess.Popen([*psql(5000), "select host(inet_server_addr())"],
                              stdout=subprocess.PIPE, text=True) as waiting:
            proxy.wait_for_queue(1)
            (lab.folder / f"{HOSTS[1]}.replica").rename(lab.folder / f"{HOSTS[1]}.primary")
            assert waiting.communicate(timeout=20)[0].strip() == HOSTS[1]
        eventually(lambda: proxy.logged("backend db2 of pool replicas is down"))
        assert server_at(5001) == HOSTS[1]  # with no replica left, reads go to the primary
        assert proxy.endings()["backend_down"] == 1


def test_redis_primary(lab):
    def ask(host, *command):
        return output_of("redis-cli", "-h", host, "--no-auth-warning", "-a", "pw", *command)
    secured = ["--requirepass", "pw", "--masterauth", "pw", "--repl-diskless-sync-delay", 0]
    with redis(lab, 6379, *secured, host=HOSTS[0]), redis(
            lab, 6379, *secured, "--replicaof", HOSTS[0], 6379, "--replica-announce-ip", HOSTS[1],
            host=HOSTS[1]):
        proxy = start(lab, "redis.conf", env={**os.environ, "REDIS_PASSWORD": "pw"})
        assert ask("127.0.0.1", "set", "a", 1) == b"OK\n"
        idle = lab.connect(6379)
        eventually(lambda: ask(HOSTS[1], "get", "a") == b"1\n")
        assert ask(HOSTS[0], "failover") == b"OK\n"
        assert read_to_end(idle) == (b"", "reset")
        assert ask("127.0.0.1", "incr", "a") == b"2\n"
        assert proxy.states() == ["down", "up", "down"]


def test_kubernetes_api_servers(lab):
    """nginx plays the API servers, with a certificate for the names that theirs have."""
    key = certificate(lab, "api", "DNS:kubernetes")
    os.symlink(key, lab.folder / "ca.crt")
    ready = [f"{host}.{path}" for host in HOSTS for path in ["readyz", "version"]]

    def served_by():
        return {curl("--cacert", key, "--connect-to", "::127.0.0.1:",
                     "https://kubernetes:8443/version")
                .decode() for _ in range(6)}
    with answering_by_file(lab, 6443, *ready,
                           tls=f"ssl_certificate {key}; ssl_certificate_key {key};"):
        proxy = start(lab, "kubernetes-api.conf")
        proxy.wait_for_states("up", "up", "up")
        assert served_by() == set(HOSTS)
        (lab.folder / f"{HOSTS[1]}.readyz").unlink()
        proxy.wait_for_states("up", "down", "up")
        assert served_by() == {HOSTS[0], HOSTS[2]}


def secure(lab, peer, own=None, trusted=None, name=None):
    """TLS on a socket: as the client of that name, or without one as the server."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT if name else ssl.PROTOCOL_TLS_SERVER)
    if own:
        context.load_cert_chain(own)
    if trusted:
        context.load_verify_locations(trusted)
        context.verify_mode = ssl.CERT_REQUIRED
    return lab.keep(context.wrap_socket(peer, server_side=not name, server_hostname=name))


def echo_with_tls(lab, host, port, own, trusted=None, is_postgres=False):
    def talk(peer):
        if is_postgres:
            assert read_exactly(peer, 8) == SSL_REQUEST
            peer.sendall(b"S")
        peer = secure(lab, peer, own, trusted)
        peer.sendall(read_exactly(peer, 4))
    lab.backend(host, port).serve(lambda peer: in_background(talk, lab.keep(peer.dup())))


def test_tls_edge(lab):
    def call(name, own=None):
        return secure(lab, lab.connect(443), own, site, name)
    files = tls_example_files(lab)
    site, vault = files["certs/site.pem"], certificate(lab, "vault", "DNS:vault.example.com")
    web, admin, database = [lab.backend(f"127.0.2.{number}", port)
                            for number, port in [(10, 8080), (20, 8080), (50, 6432)]]
    for host in ["127.0.2.30", "127.0.2.31"]:
        echo_with_tls(lab, host, 8443, files["internal-ca.pem"])
    echo_with_tls(lab, "127.0.2.40", 8200, vault)
    start(lab, "tls-edge.conf")

    client, server = call("www.example.com"), lab.keep(web.accept())
    header = read_exactly(server, int.from_bytes(read_exactly(server, 16)[14:], "big"))
    assert b"www.example.com" in header and b"TLSv1.3" in header
    round_trip(client, server)
    with pytest.raises(OSError, match="CERTIFICATE_REQUIRED"):
        call("admin.example.com").recv(1)
    round_trip(call("admin.example.com", files["clients.pem"]), lab.keep(admin.accept()))
    assert echoes(call("pay.example.com"))
    assert echoes(secure(lab, lab.connect(443), None, vault, "vault.example.com"))

    client = lab.connect(5432)
    client.sendall(SSL_REQUEST)
    assert read_exactly(client, 1) == b"S"
    round_trip(secure(lab, client, None, site, "db.example.com"), lab.keep(database.accept()))


def test_tls_sidecar(lab):
    """The public authority of the database is played by its own certificate."""
    def call(own):
        return secure(lab, lab.connect(8443), own, identity, "app.internal")
    files = tls_example_files(lab)
    identity, internal = files["identity/tls.crt"], files["internal-ca.pem"]
    database = certificate(lab, "db", "DNS:db.example.com")
    application = lab.backend(port=8080)
    echo_with_tls(lab, "127.0.2.30", 6380, internal, identity)
    echo_with_tls(lab, "127.0.2.20", 5432, database, is_postgres=True)
    caller = certificate(lab, "caller", "URI:spiffe://example.com/checkout")
    with internal.open("a") as authorities:
        authorities.write(output_of("openssl", "x509", "-in", caller).decode())
    proxy = start(lab, "tls-sidecar.conf", env={**os.environ, "SSL_CERT_FILE": str(database)})

    assert echoes(lab.connect(6379)) and echoes(lab.connect(5432))
    round_trip(call(caller), lab.keep(application.accept()))
    with pytest.raises(OSError, match="ALERT"):
        call(internal).recv(1)
    proxy.wait_for_log("allow_clients")
