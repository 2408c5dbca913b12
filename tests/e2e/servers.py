"""Real servers, started on loopback for the length of a `with` block."""
import contextlib
import glob
import itertools
import json
import os
import pathlib
import signal
import subprocess

from harness import PATIENCE, in_background, output_of

# PostgreSQL refuses to run as root.
UNPRIVILEGED = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}


def curl(*arguments):
    return output_of("curl", "--silent", "--show-error", "--fail", "--noproxy", "*", *arguments)


def chromium_command(lab, *arguments):
    return [
        "chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
        "--disable-background-networking", "--disable-component-update", "--disable-sync",
        "--no-proxy-server", f"--user-data-dir={lab.folder}/web",
        *(["--no-sandbox"] if os.geteuid() == 0 else []), *arguments]


def chromium(lab, *arguments):
    return output_of(*chromium_command(lab, *arguments))


@contextlib.contextmanager
def chromium_page(lab, url, *arguments):
    """Gives a function that returns the page's HTML as it is now. Chromium's DevTools pipe takes
    commands on descriptor 3 and answers on 4, as JSON that ends in NUL."""
    def call(method, session={}, **params):
        command = {"id": 1, "method": method, "params": params, **session}
        process.stdin.write(json.dumps(command).encode() + b"\0")
        process.stdin.flush()
        return in_background(next, (each for each in messages if "id" in each)).result(120)

    def read_messages():
        while text := b"".join(itertools.takewhile(
                lambda byte: byte.strip(b"\0"), iter(lambda: process.stdout.read(1), None))):
            yield json.loads(text)

    def html():
        answer = call("Runtime.evaluate", session, expression="document.documentElement.outerHTML")
        return answer.get("result", {}).get("result", {}).get("value", "")
    with subprocess.Popen(["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2', "sh",
                           *chromium_command(lab, "--remote-debugging-pipe", *arguments)],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            messages = read_messages()
            target = call("Target.createTarget", url=url)["result"]
            session = call("Target.attachToTarget", flatten=True, **target)["result"]
            yield html
        finally:
            process.terminate()


@contextlib.contextmanager
def serving(ready_text, *command, stop=signal.SIGINT, **keywords):
    """The process has the `ready_line`, and the `lines` that follow it."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, **keywords) as process:
        try:
            ready = in_background(next, (line for line in process.stdout if ready_text in line))
            process.ready_line = ready.result(PATIENCE)
            process.lines = []
            in_background(process.lines.extend, process.stdout)
            yield process
        finally:
            process.send_signal(stop)
            process.wait(PATIENCE)


def redis(lab, port, *options, host="127.0.0.1"):
    return serving("Ready to accept", "redis-server", "--bind", host, "--port", port,
                   "--save", "", "--dir", lab.folder, *options)


def postgres_tool(name):
    return pathlib.Path(sorted(glob.glob("/usr/lib/postgresql/*/bin"))[-1], name)


def sql(port, *statements, host="127.0.0.1"):
    """What psql prints for them, as `test`."""
    return output_of(postgres_tool("psql"), "-h", host, "-p", port, "-U", "test", "-XAtq",
                     "-v", "ON_ERROR_STOP=1", *[f"--command={each}" for each in statements],
                     "postgres").decode().strip()


def postgres(lab, port, *options, host="127.0.0.1", rules="host all all all trust", follows=None):
    """Its superuser is `test`. With `follows`, a host and a port, it is a streaming replica. One
    that has run before starts with the data that it had."""
    data = lab.folder / f"data-{host}-{port}"
    if follows:
        output_of(postgres_tool("pg_basebackup"), "-h", follows[0], "-p", follows[1], "-U", "test",
                  "--no-sync", "--checkpoint=fast", "--write-recovery-conf", "-D", data,
                  **UNPRIVILEGED)
    elif not data.exists():
        output_of(postgres_tool("initdb"), "--no-sync", "--auth=trust", "--username=test",
                  "--locale=C", data, **UNPRIVILEGED)
    (data / "pg_hba.conf").write_text(rules + "\nhost replication test all trust\n")
    return serving("ready to accept", postgres_tool("postgres"), "-D", data, "-p", port, "-h", host,
                   "-k", "", "-F", *options, **UNPRIVILEGED)


def certificate(lab, name, names):
    """A file with a key and a self-signed certificate for names such as "DNS:a.test,IP:::1"."""
    path = lab.folder / f"{name}.pem"
    output_of("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
              "-nodes", "-subj", f"/CN={name}", "-addext", f"subjectAltName={names}",
              "-keyout", path, "-out", path, **UNPRIVILEGED)
    return path


def tls_example_files(lab):
    """Writes the files that the TLS examples name. Each has a key and its own authority."""
    paths = {path: lab.write(path, certificate(lab, name, names).read_bytes())
             for path, name, names in [
                 ("certs/site.pem", "site", "DNS:example.com,DNS:*.example.com"),
                 ("clients.pem", "ops", "DNS:ops.example.com"),
                 ("internal-ca.pem", "internal", "DNS:payments.internal,DNS:cache.internal"),
                 ("identity/tls.crt", "app", "DNS:app.internal")]}
    lab.write("identity/tls.key", paths["identity/tls.crt"].read_bytes())
    return paths


def nginx(lab, http):
    temporary = "".join(f"{kind}_temp_path {lab.folder};" for kind in [
        "client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    config = lab.write("nginx.conf", f"""daemon off; pid {lab.folder}/nginx.pid; events {{}}
        error_log stderr notice; http {{ access_log off; {temporary} {http} }}""")
    return serving("start worker process ", "nginx", "-e", "stderr", "-c", config)


class Dnsmasq:
    """Answers for .test alone, from a hosts file and the options."""

    def __init__(self, lab, port, hosts="", *options, ttl=1):
        self.lab, self.port, self.ttl = lab, port, ttl
        self.address = f"127.0.0.1:{port}"
        self.running = contextlib.ExitStack()
        self.start(hosts, *options)
        lab.keep(self)

    def start(self, hosts, *options):
        self.close()
        self.process = self.running.enter_context(serving(
            "dns-hosts", "dnsmasq", "--no-daemon", "--conf-file=", "--no-resolv", "--no-hosts",
            "--bind-interfaces", "--listen-address=127.0.0.1", f"--port={self.port}",
            "--local=/#/", f"--local-ttl={self.ttl}", "--log-queries", "--log-facility=-",
            f"--addn-hosts={self.lab.write(f'dns-hosts-{self.port}', hosts)}", *options,
            stop=signal.SIGKILL))

    def set_hosts(self, hosts):
        self.lab.write(f"dns-hosts-{self.port}", hosts)
        self.process.send_signal(signal.SIGHUP)

    def queries(self, text):
        return [line for line in self.process.lines if " query[" in line and text in line]

    def close(self):
        self.running.close()
