"""TLS with programs that we did not write, and PostgreSQL's way of starting it."""
import contextlib
import os
import signal
import struct
import subprocess

import pytest

from harness import (PATIENCE, eventually, free_port, in_background, output_of, payload,
                     read_exactly, read_to_end, round_trip, send_and_finish)
from servers import UNPRIVILEGED, curl, nginx, postgres, postgres_tool, redis
from tls_peers import Secured, Site

pytestmark = pytest.mark.every_engine
ASKS_FOR_TLS, ASKS_FOR_GSS = [struct.pack("!IHH", 8, 1234, code) for code in [5679, 5680]]
CANCEL = struct.pack("!IHHII", 16, 1234, 5678, 1, 2)


@contextlib.contextmanager
def talking(*command):
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, bufsize=0) as process:
        try:
            yield process
        finally:
            process.kill()


def await_line(process, text):
    in_background(next, (line for line in process.stdout if text in line)).result(PATIENCE)


def converse(process, server):
    process.stdin.write(b"ping\n")
    assert read_exactly(server, 5) == b"ping\n"
    server.sendall(b"pong\n")
    await_line(process, b"pong")


def test_s_client_updates_keys_and_is_refused_a_renegotiation(lab):
    site, backend = Site(lab), lab.backend()
    proxy = lab.start([backend], listener=site.LISTENER)
    command = ["openssl", "s_client", "-connect", f"127.0.0.1:{proxy.port}", "-servername",
               "a.test",
               "-CAfile", site.root_file, "-verify_return_error"]
    with talking(*command, "-tls1_3", "-maxfraglen", 512) as client:
        server = lab.keep(backend.accept())
        for update in [b"K\n", b"k\n", b"K\n"]:
            client.stdin.write(update)
            await_line(client, b"KEYUPDATE")
            converse(client, server)
        in_background(server.sendall, b"x" * 300000 + b"end\n")
        await_line(client, b"xend")
        client.stdin.close()
        assert read_to_end(server) == (b"", "fin")
    with talking(*command, "-tls1_2") as client:
        server = lab.keep(backend.accept())
        converse(client, server)
        client.stdin.write(b"R\n")
        await_line(client, b"no renegotiation")
        assert read_to_end(server) == (b"", "reset")


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_gnutls_resumes_and_half_closes(lab, version):
    site, backend = Site(lab), lab.backend()
    me = lab.write("me.pem", site.root.issue("me.test").both)
    proxy = lab.start([backend],
                      listener='tls = { cert_file = "site.pem"; client_ca_file = "root.pem"; };')
    with talking("stdbuf", "-oL", "gnutls-cli", "--port", proxy.port, "127.0.0.1", "--x509cafile",
                 site.root_file, "--x509certfile", me, "--x509keyfile", me, "--inline-commands",
                 f"--priority=NORMAL:-VERS-ALL:+VERS-TLS{version}") as client:
        first = lab.keep(backend.accept())
        converse(client, first)
        client.stdin.write(b"^resume^\n")
        assert read_to_end(first) == (b"", "fin")
        first.close()
        await_line(client, b"This is a resumed session")
        server = lab.keep(backend.accept())
        if version == "1.3":
            client.stdin.write(b"^rekey^\n")
            await_line(client, b"Rekey was completed")
        converse(client, server)
        client.stdin.close()
        assert read_to_end(server) == (b"", "fin")
        send_and_finish(server, b"after the half-close\n")
        await_line(client, b"after the half-close")
        assert client.wait(PATIENCE) == 0
    assert proxy.endings() == {"client_closed": 2}


def test_curl_to_nginx_and_redis_cli_to_redis(lab):
    site, data = Site(lab), payload(5 << 20)
    lab.write("www/file", data)
    web, cache = free_port(), free_port()
    with nginx(lab, f"""server {{ listen 127.0.0.1:{web} ssl; root {lab.folder}/www;
                   ssl_certificate {site.own_file}; ssl_certificate_key {site.own_file}; }}"""), \
            redis(lab, 0, "--tls-port", cache, "--tls-cert-file", site.own_file, "--tls-key-file",
                  site.own_file, "--tls-ca-cert-file", site.root_file):
        proxy = lab.start([f"127.0.0.1:{web}"], **site.settings("both"))
        for version in ["1.2", "1.3"]:
            assert curl("--cacert", site.root_file, "--tls-max", version, "-HConnection: close",
                        "--resolve",
                        f"a.test:{proxy.port}:127.0.0.1",
                        f"https://a.test:{proxy.port}/file") == data
        assert set(proxy.endings()) <= {"client_closed", "backend_closed"}
        pool = """tls = { ca_file = "root.pem"; cert_file = "site.pem"; };
                  check = { type = "redis"; role = "primary"; timeout = "15s"; };"""
        assert lab.reload(proxy, [f"127.0.0.1:{cache}"], pool=pool)
        assert output_of("redis-cli", "-p", proxy.port, "-x", "set", "a", input=data) == b"OK\n"
        assert lab.reload(proxy, [f"127.0.0.1:{cache}"], pool=pool, listener=site.LISTENER)
        assert output_of("redis-cli", "-p", proxy.port, "--tls", "--cacert", site.root_file,
                         "get", "a") == data + b"\n"


def test_psql_by_server_name(lab):
    def psql(name, mode="verify-full",
             command="select ssl from pg_stat_ssl where pid = pg_backend_pid()"):
        return [postgres_tool("psql"), "-XAt", "-c", command,
                f"host={name} hostaddr=127.0.0.1 port={proxy.port} user=test dbname=postgres "
                f"sslmode={mode} sslrootcert={site.root_file}"]

    site, port = Site(lab), free_port()
    lab.write("site.pem", site.root.issue("plain.test", "again.test").both)
    own = lab.write("server.pem", site.root.issue("through.test", "127.0.0.1").both)
    own.chmod(0o600)
    if UNPRIVILEGED:
        subprocess.check_call(["chown", UNPRIVILEGED["user"], own])
    body = f"""listeners = {{ db = {{ bind = "127.0.0.1:{{port}}"; starttls = "postgres";
            {site.LISTENER} pool = "plain";
            routes = ({{ sni = "through.test"; tls = "off"; pool = "plain"; }},
                      {{ sni = "again.test"; pool = "secure"; }}); }}; }};
        pools = {{ plain = {{ backends = "127.0.0.1:{port}"; }};
                   secure = {{ backends = "127.0.0.1:{port}"; starttls = "postgres"; {site.POOL}
                       check = {{ type = "postgres"; user = "test"; role = "primary";
                                  timeout = "15s"; }}; }}; }};"""
    with postgres(lab, port, "-l", "-c", f"ssl_cert_file={own}", "-c", f"ssl_key_file={own}"):
        proxy = lab.start([], body=body)
        assert [output_of(*psql(f"{name}.test")) for name in ["plain", "through", "again"]] == [
            b"f\n", b"t\n", b"t\n"]
        refused = subprocess.run(psql("plain.test", "disable"), capture_output=True,
                                 timeout=PATIENCE)
        assert b"this port requires TLS" in refused.stderr
        with talking(*psql("plain.test", command="select pg_sleep(60)")) as sleeper:
            eventually(lambda: output_of(*psql("plain.test", command=(
                "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"))) == b"1\n")
            os.kill(sleeper.pid, signal.SIGINT)
            await_line(sleeper, b"canceling statement")


def test_the_start_of_tls_in_postgresqls_way(lab):
    site, backend = Site(lab), lab.backend()
    proxy = lab.start([backend], pool='starttls = "postgres"; retries = 0;' + site.POOL,
                      listener="""starttls = "postgres";
                          tls = { cert_file = "site.pem"; client_ca_file = "root.pem"; };""")
    context = site.client_context(site.root.issue("me.test"), alpn=["postgresql"])

    def connect(*requests):
        peer = lab.connect(proxy.port)
        for request in requests:
            for byte in request:
                peer.sendall(bytes([byte]))
            assert read_exactly(peer, 1) == (b"S" if request == ASKS_FOR_TLS else b"N")
        return peer

    def answer(text):
        peer = lab.keep(backend.accept())
        assert read_exactly(peer, 8) == ASKS_FOR_TLS
        peer.sendall(text)
        return peer

    agreed = connect(ASKS_FOR_TLS)
    proxy = lab.take_over(proxy)
    for peer in [agreed, connect(ASKS_FOR_GSS, ASKS_FOR_TLS), connect()]:
        client = Secured(peer, context, "a.test").handshake()
        server = Secured(answer(b"S"), site.server_context()).handshake()
        round_trip(client, server)
        assert client.tls.selected_alpn_protocol() == "postgresql"
        client.close()
    for earlier, text in [([], ASKS_FOR_TLS + b"injected"), ([], ASKS_FOR_GSS + ASKS_FOR_TLS),
                          ([ASKS_FOR_GSS], ASKS_FOR_GSS), ([ASKS_FOR_TLS], CANCEL), ([], CANCEL)]:
        peer = connect(*earlier)
        peer.sendall(text)
        assert read_to_end(peer) == (b"", "reset")
    for text in [b"N", b"Sinjected", b"E"]:
        client = Secured(connect(), context, "a.test").handshake()
        client.sendall(b"secret")
        assert read_to_end(answer(text)) == read_to_end(client) == (b"", "reset")
    assert proxy.logged("it does not offer TLS")
    assert {reason: count for reason,
            count in proxy.endings().items() if "client_" != reason[:7]} == {
        "not_tls": 4, "bad_client_hello": 1, "backend_tls_failed": 3}
