"""TLS beside HAProxy and nginx. The load generator agrees only to TLS 1.3 with AES-128-GCM and
X25519, and every proxy has the same keys."""
import ctypes
import os
import pathlib
import ssl
import subprocess
import sys
import tempfile

import contestants
import memory
from peers import lined_up, print_costs, print_latencies, print_versions

TURNS = 4, 400
SERVER_NAME = "bench.test"
KEYS = {"ecdsa": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"], "rsa": ["rsa:2048"]}

# name: a workload as in peers.py, with a kind of TLS from cipher.h. The names differ from those in
# peers.py, since both go into one CSV file.
SMALL = {
    "TLS, 96 B, 200 sessions": "exchange/ecdsa:96:200",
    "TLS, 300 B, 2,000 sessions": "exchange/ecdsa:300:2000",
    "TLS, 1 kB, 20 sessions": "exchange/ecdsa:1000:20",
    "TLS, 9 kB, 100 sessions": "exchange/ecdsa:9000:100",
    "full handshakes, ECDSA P-256": "connect/ecdsa:200:50",
    "full handshakes, RSA 2048": "connect/rsa:200:50",
    "resumed handshakes": "connect/resumed:200:50",
    "origination, 4 kB, 100 sessions": "exchange/origin:4000:100",
}
LARGE = {
    "TLS, 24 kB, 48 sessions": "exchange/ecdsa:24000:48",
    "TLS, 45 kB, 24 sessions": "exchange/ecdsa:45000:24",
    "TLS, download, 1 flow": "download/ecdsa:262144:1",
    "TLS, upload, 4 flows": "upload/ecdsa:262144:4",
}
LATENCIES = {
    "open sessions in a flood of handshakes": "exchange/ecdsa:100:40:400+hellos/ecdsa:1:200",
}
MEMORY = "idle memory"
IDLE_HALF = 750

# The listeners are those that contestants.py calls PLAIN, SECOND, RSA and ORIGIN.
HAPROXY = """
listen ecdsa
  bind {binds[0]} ssl crt KEYS/ecdsa.pem
  server one {backends[0]}
listen second
  bind {binds[1]} ssl crt KEYS/ecdsa.pem
  server one {backends[1]}
listen rsa
  bind {binds[2]} ssl crt KEYS/rsa.pem
  server one {backends[0]}
listen origin
  bind {binds[3]}
  server one {backends[0]} ssl verify required ca-file KEYS/ecdsa.pem verifyhost bench.test
"""

NGINX = """
stream {{
  {tuning}
  ssl_protocols TLSv1.3;
  ssl_certificate KEYS/ecdsa.pem;
  ssl_certificate_key KEYS/ecdsa.pem;
  server {{ listen {binds[0]} backlog=4096 ssl; proxy_pass {backends[0]}; }}
  server {{ listen {binds[1]} backlog=4096 ssl; proxy_pass {backends[1]}; }}
  server {{ listen {binds[2]} backlog=4096 ssl; proxy_pass {backends[0]};
            ssl_certificate KEYS/rsa.pem; ssl_certificate_key KEYS/rsa.pem; }}
  server {{ listen {binds[3]} backlog=4096; proxy_pass {backends[0]};
            proxy_ssl on; proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on;
            proxy_ssl_trusted_certificate KEYS/ecdsa.pem; proxy_ssl_name bench.test; }}
}}
"""

MILLRACE = """
{settings}
admin_socket = "off";
listeners = {{
  ecdsa = {{ bind = "{binds[0]}"; pool = "first"; tls = {{ cert_file = "KEYS/ecdsa.pem"; }}; }};
  second = {{ bind = "{binds[1]}"; pool = "second"; tls = {{ cert_file = "KEYS/ecdsa.pem"; }}; }};
  rsa = {{ bind = "{binds[2]}"; pool = "first"; tls = {{ cert_file = "KEYS/rsa.pem"; }}; }};
  origin = {{ bind = "{binds[3]}"; pool = "origin"; }};
}};
pools = {{
  first = {{ backends = "{backends[0]}"; }};
  second = {{ backends = "{backends[1]}"; }};
  origin = {{ backends = "{backends[0]}";
              tls = {{ ca_file = "KEYS/ecdsa.pem"; host = "bench.test"; }}; }};
}};
"""

# millrace gives one ticket after a full handshake. OpenSSL's default of two would burden the peers.
ONE_TICKET = """
openssl_conf = start
[start]
ssl_conf = contexts
[contexts]
system_default = every_context
[every_context]
NumTickets = 1
"""


def make_keys(folder):
    for name, kind in KEYS.items():
        path = f"{folder}/{name}.pem"
        subprocess.run(["openssl", "req", "-x509", "-newkey", *kind, "-nodes", "-keyout", path,
                        "-out", path, "-subj", f"/CN={SERVER_NAME}", "-addext",
                        f"subjectAltName=DNS:{SERVER_NAME}"], check=True, capture_output=True)
    os.environ["BACKEND_PEM"] = f"{folder}/ecdsa.pem"


def tuned_peers(network, folder):
    """Two sets: with their usual buffers of 16 kB, and with large ones."""
    settings = pathlib.Path(folder, "openssl.cnf")
    settings.write_text(ONE_TICKET)

    def both(suffix, haproxy_tuning, nginx_tuning):
        specs = {"HAProxy": contestants.haproxy(network, haproxy_tuning, "option tcp-smart-accept",
                                                HAPROXY.replace("KEYS", folder)),
                 "nginx": contestants.nginx(network, nginx_tuning, NGINX.replace("KEYS", folder))}
        return {name + suffix: (["env", f"OPENSSL_CONF={settings}", *command], render)
                for name, (command, render) in specs.items()}
    return both("", "", ""), both(", 256 kB", "tune.bufsize 262144", "proxy_buffer_size 256k;")


def choose(words):
    """The rows whose names contain any of the words, and the workloads among the words."""
    rows = {**SMALL, **LARGE, **LATENCIES, MEMORY: None}
    chosen = {}
    for word in words:
        found = {word: word} if "/" in word else {
            name: workload for name, workload in rows.items() if word.lower() in name.lower()}
        if not found:
            sys.exit(f"{word!r} is neither MODE/KIND:SIZE:SESSIONS nor in any of these names:\n"
                     + "\n".join(rows))
        chosen.update(found)
    return chosen


def print_table(options, peers, own, workloads):
    costs = {name: workload for name, workload in workloads.items() if "+" not in workload}
    latencies = {name: workload for name, workload in workloads.items() if options.latency
                 or name not in costs}
    with lined_up(options, peers, own) as (targets, peer_names):
        if costs and not options.latency:
            print_costs(options, targets, peer_names, costs)
        if latencies:
            print_latencies(options, targets, latencies)


def offer_only(context, group):
    """The group of the other rows. It matters, since OpenSSL keeps both ends' key shares. Python
    3.11 cannot name this one, so the call goes to the SSL_CTX, the object's first member."""
    set_groups_list, address = 92, id(context) + object.__basicsize__
    assert ctypes.CDLL("libssl.so.3").SSL_CTX_ctrl(ctypes.c_void_p.from_address(address),
                                                   set_groups_list, ctypes.c_long(0), group) == 1


def print_memory(options, specs, folder):
    context = ssl.create_default_context(cafile=f"{folder}/ecdsa.pem")
    offer_only(context, b"X25519")
    memory.print_sizes(
        options, {name: spec for name, spec in specs.items() if name not in options.without},
        IDLE_HALF, wrap=lambda client: context.wrap_socket(client, server_hostname=SERVER_NAME))


def run(options):
    """To save time, a full run gives each row only the peers' buffers that suit it. Rows that are
    asked for by name get both sizes."""
    chosen = choose(options.workloads) if options.only else {}
    print_versions()
    print(subprocess.check_output(["openssl", "version"], text=True), end="")
    with tempfile.TemporaryDirectory() as folder:
        make_keys(folder)
        small, large = tuned_peers(options.network, folder)
        own = contestants.own(options.build, options.network, options.also,
                              MILLRACE.replace("KEYS", folder))
        if workloads := {name: workload for name, workload in chosen.items() if workload}:
            print_table(options, {**small, **large}, own, workloads)
        elif not chosen:
            print_table(options, small, own, {**SMALL, **LATENCIES})
            print_table(options, large, own, LARGE)
        if MEMORY in chosen or not chosen:
            print_memory(options, {**small, **own}, folder)
