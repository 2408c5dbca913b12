"""The proxies' commands and configs. Each has the same four listeners, on ports in a row."""
import os
import shutil
from functools import partial

PLAIN, SECOND, BY_NAME, AFTER_HEADER = range(4)  # SECOND has the next backend port too
RSA, ORIGIN = BY_NAME, AFTER_HEADER  # in their places, in the configs of tls.py

HAPROXY_START = """
global
  nbthread 1
  maxconn 6000
  {tuning}
defaults
  mode tcp
  timeout connect 5s
  timeout client 1h
  timeout server 1h
  {options}
"""
HAPROXY = """
backend first
  server one {backends[0]}
frontend plain
  bind {binds[0]}
  default_backend first
listen second
  bind {binds[1]}
  server one {backends[1]}
frontend by_name
  bind {binds[2]}
  tcp-request inspect-delay 5s
  tcp-request content accept if {{ req.ssl_hello_type 1 }}
  use_backend first if {{ req.ssl_sni -m end .bench.test }}
frontend after_header
  bind {binds[3]} accept-proxy
  default_backend first
"""
HAPROXY_TUNED_OPTIONS = "\n  ".join(
    "option " + name
    for name in ["splice-request", "splice-response", "tcp-smart-accept", "tcp-smart-connect"])

NGINX_START = """
load_module {module};
daemon off;
worker_processes 1;
worker_rlimit_nofile 16384;
pid {folder}/nginx.pid;
events {{ worker_connections 16000; }}
"""
NGINX = """
stream {{
  {tuning}
  upstream first {{ server {backends[0]}; }}
  map $ssl_preread_server_name $by_name {{ hostnames; *.bench.test first; }}
  server {{ listen {binds[0]} backlog=4096; proxy_pass first; }}
  server {{ listen {binds[1]} backlog=4096; proxy_pass {backends[1]}; }}
  server {{ listen {binds[2]} backlog=4096; ssl_preread on; proxy_pass $by_name; }}
  server {{ listen {binds[3]} backlog=4096 proxy_protocol; proxy_pass first; }}
}}
"""

MILLRACE = """
{settings}
admin_socket = "off";
listeners = {{
  plain = {{ bind = "{binds[0]}"; pool = "first"; }};
  second = {{ bind = "{binds[1]}"; pool = "second"; }};
  by_name = {{ bind = "{binds[2]}"; routes = ({{ sni = "*.bench.test"; pool = "first"; }}); }};
  after_header = {{ bind = "{binds[3]}"; pool = "first";
                   require_proxy_from = ["{load_ip}"]; }};
}};
pools = {{
  first = {{ backends = "{backends[0]}"; }};
  second = {{ backends = "{backends[1]}"; }};
}};
"""


def find_program(name):
    return os.environ.get(name.upper()) or shutil.which(
        name, path=os.environ["PATH"] + ":/usr/sbin")


def render(template, network, port, backend, **values):
    return template.format(binds=[f"{network.proxy_ip}:{port + index}" for index in range(4)],
                           backends=[f"{network.load_ip}:{backend + index}" for index in range(2)],
                           load_ip=network.load_ip, **values)


def millrace(program, network, settings="", template=MILLRACE):
    """The command before the config's path, and a function that gives the config."""
    return [program, "-c"], partial(render, template, network, settings=settings)


def haproxy(network, tuning="", options="", template=HAPROXY):
    return [find_program("haproxy"), "-db", "-f"], partial(
        render, HAPROXY_START + template, network, tuning=tuning, options=options)


def nginx(network, tuning="", template=NGINX):
    module = os.environ.get("NGINX_STREAM", "/usr/lib/nginx/modules/ngx_stream_module.so")
    return [find_program("nginx"), "-e", "stderr", "-c"], partial(
        render, NGINX_START + template, network, module=module, tuning=tuning)


def peers(network):
    return {"HAProxy": haproxy(network),
            "HAProxy, tuned": haproxy(network, "tune.pipesize 1048576", HAPROXY_TUNED_OPTIONS),
            "nginx": nginx(network),
            "nginx, tuned": nginx(network, "proxy_buffer_size 256k;")}


def own(build, network, also=(), template=MILLRACE):
    """Both engines, and whatever --also names."""
    return {name: millrace(program, network, settings, template) for name, program, settings in [
        ("millrace", f"{build}/millrace", ""),
        ("millrace, epoll", f"{build}/millrace", 'engine = "epoll";'), *also]}
