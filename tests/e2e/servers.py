"""Real servers, started on loopback for the length of a `with` block."""
import contextlib
import glob
import json
import os
import pathlib
import re
import signal
import subprocess
import time

from harness import PATIENCE, eventually, in_background, output_of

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


class Page:
    """A tab of Chromium. Its DevTools pipe takes commands on descriptor 3 and answers on 4, as JSON
    that ends in NUL."""

    def __init__(self, process, url):
        self.commands = process.stdin
        self.messages = self.read_messages(process.stdout)
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.go(url)

    @staticmethod
    def read_messages(pipe):
        rest = b""
        while chunk := pipe.read1():
            *whole, rest = (rest + chunk).split(b"\0")
            yield from map(json.loads, whole)

    def ask(self, method, **params):
        command = {"id": 1, "method": method, "params": params, **self.session}
        self.commands.write(json.dumps(command).encode() + b"\0")
        self.commands.flush()
        return in_background(next, (each for each in self.messages if "id" in each)).result(120)

    def call(self, method, **params):
        answer = self.ask(method, **params)
        assert "result" in answer and "exceptionDetails" not in answer["result"], answer
        return answer["result"]

    def go(self, url):
        """Returns once the document has loaded. While it is being replaced, questions may fail."""
        def has_loaded():
            answer = self.ask("Runtime.evaluate", expression="""
                location.protocol === "http:" && document.readyState === "complete" """)
            return answer.get("result", {}).get("result", {}).get("value")
        self.call("Page.navigate", url=url)
        eventually(has_loaded, patience=60, pause=0.02)

    def evaluate(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True,
                         awaitPromise=True)["result"].get("value")

    def emulate(self, width, height, scheme="light"):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=width < 700)
        self.call("Emulation.setEmulatedMedia",
                  features=[{"name": "prefers-color-scheme", "value": scheme}])

    def text(self, selector):
        """What the matching elements show, a line for each, with single spaces."""
        return "\n".join(" ".join(each.split()) for each in self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map((e) => e.innerText)"))

    def wait_for(self, selector, pattern):
        """Returns the match, once text() has one."""
        try:
            return eventually(lambda: re.search(pattern, self.text(selector)), pause=0.05)
        except AssertionError:
            raise AssertionError(f"no {pattern!r} in {selector}: {self.text('body')}") from None


@contextlib.contextmanager
def status_page(lab, proxy):
    """Gives a Page that shows the proxy's status page."""
    command = chromium_command(lab, "--remote-debugging-pipe",
                               "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with subprocess.Popen(["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2', "sh", *command],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Page(process, f"http://127.0.0.1:{proxy.status_port}/")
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


def dated_certificate(lab, name, begins_at, expires_at):
    """A file with a key and a certificate for that DNS name, valid between two Unix times."""
    signer = lab.write(f"signer-{name}/index", "").parent
    request, path = signer / "request", lab.folder / f"{name}.pem"
    config = lab.write(f"signer-{name}/config", f"""[own]\ndatabase = {signer}/index
        new_certs_dir = {signer}\ndefault_md = sha256\npolicy = any\ncopy_extensions = copy
        serial = {signer}/serial\n[any]\ncommonName = supplied\n""")
    start, end = [time.strftime("%Y%m%d%H%M%SZ", time.gmtime(each))
                  for each in [begins_at, expires_at]]
    output_of("openssl", "req", "-new", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
              "-nodes", "-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}",
              "-keyout", path, "-out", request)
    return lab.write(path.name, path.read_bytes() + output_of(
        "openssl", "ca", "-batch", "-notext", "-selfsign", "-rand_serial", "-config", config,
        "-name", "own", "-keyfile", path, "-in", request, "-startdate", start, "-enddate", end))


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
