"""Metrics, health, alerts, and the limits of their server."""
import contextlib
import json
import re
import signal
import time
import urllib.parse

import pytest

from harness import (ROOT, Checked, eventually, free_port, frozen, group, output_of, payload,
                     read_exactly, read_to_end, reset, round_trip, in_background)
from servers import Dnsmasq, curl, dated_certificate, serving

HOSTILE = r'<img src=x onerror=document.title=1>\"\\\x1b[2J'
DAY = 86400
MONITORING = ROOT / "deploy/monitoring"


def troubled(lab, **settings):
    """A pool with a backend that is up, and one with a hostile name and a hostile reply."""
    failing = lab.backend().greet(b"<script>document.title=2</script>\xff")
    named = f'{{ address = "{failing.address}"; name = "{HOSTILE}"; }}'
    proxy = lab.start_watched([lab.checked("a"), named], workers=2, pool=Checked.CHECK, **settings)
    proxy.wait_for_states("up", "down")
    return proxy


def with_certificate(lab):
    """Settings that add a second listener, whose certificate has 30 of its 60 days left."""
    path = dated_certificate(lab, "a.test", time.time() - 30 * DAY, time.time() + 30 * DAY)
    return {"listener": f"""pool = "main"; }};
        secure = {{ bind = "127.0.0.1:{free_port()}"; tls = {{ cert_file = "{path}"; }};"""}


def test_metrics_are_clean_and_documented(lab):
    proxy = troubled(lab, **with_certificate(lab))
    lab.names(proxy, 3)
    text = proxy.get("/metrics")[1]
    assert output_of("promtool", "check", "metrics", input=text.encode()) == b""
    assert 'backend="<img src=x onerror=document.title=1>\\"\\\\\\\\x1b[2J",state="down"} 1' in text
    assert set(re.findall(r"# TYPE (\S+)", text)) == set(
        re.findall(r"`(millrace_\w+)`", (ROOT / "docs/metrics.md").read_text()))


@pytest.mark.every_path
def test_bytes_are_counted_everywhere_while_the_session_is_open(lab):
    backend, data = lab.backend(), payload(3 << 20)
    proxy = lab.start_watched([group(address=backend.address, name="a")])
    client, server = lab.session(proxy, backend)
    round_trip(client, server)
    in_background(server.sendall, data)
    read_exactly(client, len(data))

    def counted():
        metrics = proxy.metrics()
        return [{name.split("direction=")[1]: value for name, value in metrics.items()
                 if name.startswith(f"millrace_{scope}_bytes_total") and value}
                for scope in ["worker", "listener", "pool", "backend"]]
    expected = counted()[0]
    eventually(lambda: counted() == [expected] * 4)
    for direction, total in {'"in"': 4, '"out"': 4 + len(data)}.items():
        assert sum(value for name, value in expected.items() if direction in name) == total


def test_sessions_endings_retries_and_times(lab):
    proxy = lab.start_watched([group(address=lab.dead_backend().address, name="dead"),
                               lab.checked("a", max_connections=1)], pool='eject = "off";')
    lab.names(proxy, 1)
    proxy.endings()
    reset(lab.visit(proxy)[0])
    proxy.endings()
    lab.visit(proxy)
    lab.connect(proxy.port)
    proxy.wait_for_queue(1)
    metrics = proxy.metrics()
    for name, value in {
        'listener_sessions_total{listener="main"}': 4, 'pool_sessions_total{pool="main"}': 3,
        "open_sessions": 2, 'pool_open_sessions{pool="main"}': 1,
        'pool_queued_sessions{pool="main"}': 1,
        'backend_endings_total{pool="main",backend="a",reason="client_reset"}': 1,
        'pool_endings_total{pool="main",reason="client_closed"}': 1,
        'listener_endings_total{listener="main",reason="queue_full"}': 0,
        'pool_connect_seconds_count{pool="main"}': 3,
        'pool_session_duration_seconds_bucket{pool="main",le="60"}': 2,
    }.items():
        assert metrics["millrace_" + name] == value, name
    assert metrics['millrace_backend_retries_total{pool="main",backend="dead"}'] >= 2
    assert metrics['millrace_pool_connect_seconds_sum{pool="main"}'] > 0
    proxy.command("kill", "state=queued")


def test_series_of_departed_backends_disappear(lab):
    dns = Dnsmasq(lab, free_port(), "127.0.0.2 app.test\n")
    proxy = lab.start_watched(["app.test:1"], dns_servers=dns.address)
    eventually(lambda: "127.0.0.2" in proxy.get("/metrics")[1])
    dns.set_hosts("127.0.0.3 app.test\n")
    assert "127.0.0.2" not in eventually(
        lambda: "127.0.0.3" in (text := proxy.get("/metrics")[1]) and text)


def test_readiness_follows_the_first_round_and_the_drain_but_no_outage(lab):
    check, backend = lab.backend(), lab.backend()
    proxy = lab.start_watched([backend], pool=f"""when_all_down = "try_all"; check = {{
        type = "send_expect"; port = {check.port}; timeout = "1m"; steps = {{ expect = "ok"; }};
        }};""")
    assert (proxy.get("/readyz")[0], proxy.get("/healthz")) == (503, (200, "ok\n"))
    check.greet(b"no")
    proxy.wait_for_states("down")
    assert proxy.get("/readyz") == proxy.get("/healthz") == (200, "ok\n")
    session = lab.session(proxy, backend)
    proxy.signal(signal.SIGTERM)
    proxy.wait_for_log("draining")
    assert (proxy.get("/readyz"), proxy.get("/healthz")[0]) == ((503, "it is shutting down\n"), 200)
    for end in session:
        end.close()
    assert proxy.wait() == 0


@pytest.mark.every_engine
def test_stalled_worker_fails_the_health_and_shows_as_lag(lab):
    proxy = lab.start_watched([lab.backend()], workers=2)
    with frozen(proxy.per_worker("thread")[1]):
        assert proxy.command("sessions") == {"matched": 0, "stalled_workers": 1, "sessions": []}
        eventually(lambda: proxy.get("/healthz") == (503, "a worker has stalled\n"))
        assert proxy.per_worker("advancing") == [True, False]
    eventually(lambda: proxy.get("/healthz")[0] == 200)
    eventually(lambda: proxy.metrics()['millrace_worker_loop_lag_seconds{worker="1"}'] > 1.5)


def test_only_reading_is_offered(lab):
    proxy = lab.start_watched([lab.backend()])
    assert {proxy.get("/", method)[0] for method in ["POST", "PUT", "DELETE"]} == {405}
    assert proxy.get("/nope")[0] == 404 and proxy.get("/readyz?verbose") == (200, "ok\n")
    for request, start in [(b"HEAD /metrics HTTP/1.1\r\n\r\n", b"HTTP/1.1 200"),
                           (b"POST / HTTP/1.1\r\nContent-Length: 99999\r\n\r\n", b"HTTP/1.1 413"),
                           (b"\0\1\2\r\n", b"HTTP/1.1 400")]:
        client = lab.connect(proxy.status_port)
        client.sendall(request)
        reply = read_to_end(client)[0]
        assert reply.startswith(start) and b"millrace_" not in reply
    client = lab.connect(proxy.status_port)
    with contextlib.suppress(OSError):
        client.sendall(b"GET / HTTP/1.1\r\nA: " + b"a" * 100000)
    assert b"200 OK" not in read_to_end(client)[0]


def test_slow_clients_are_limited_in_number_and_time(lab):
    proxy = lab.start_watched([lab.backend()])
    clients = [lab.connect(proxy.status_port) for _ in range(100)]
    assert proxy.get("/healthz")[0] == 200
    assert proxy.descriptors() <= proxy.idle_descriptors + 42
    assert read_to_end(clients[0])[0] == b""
    clients[-1].settimeout(0.5)

    def drips():
        with contextlib.suppress(TimeoutError):
            clients[-1].sendall(b"G")
            return not read_to_end(clients[-1])
        return True
    eventually(lambda: not drips())


def test_status_port_without_a_file_and_on_a_busy_port(lab):
    port = free_port()
    flags = ["-b", "127.0.0.1:1", "--status", f"127.0.0.1:{port}", "-l"]
    proxy = lab.launch([*flags, f"127.0.0.1:{free_port()}"])
    proxy.status_port = port
    assert proxy.get("/readyz")[0] == 200
    result = lab.run(*flags, f"127.0.0.1:{free_port()}")
    assert result.returncode == 1 and "for status_listen: Address already in use" in result.stderr


def test_prometheus_scrapes_it_and_every_panel_and_alert_finds_its_series(lab):
    proxy, port = troubled(lab, **with_certificate(lab)), free_port()
    config = lab.write("prometheus.yml", json.dumps({
        "global": {"scrape_interval": "300ms", "evaluation_interval": "300ms"},
        "rule_files": [str(MONITORING / "alerts.yml")],
        "scrape_configs": [{"job_name": "millrace",
                            "static_configs": [{"targets": [f"127.0.0.1:{proxy.status_port}"]}]}]}))

    def query(text):
        for name, value in {"$instance": ".*", "$pool": ".*", "$__rate_interval": "1m"}.items():
            text = text.replace(name, value)
        reply = curl(f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(text)}")
        return json.loads(reply)["data"]["result"]
    with serving("ready to receive", "prometheus", f"--config.file={config}",
                 f"--storage.tsdb.path={lab.folder}/tsdb",
                 f"--web.listen-address=127.0.0.1:{port}"):
        eventually(lambda: query('ALERTS{alertname="MillraceBackendFailing"}'))
        for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
            eventually(lambda: query(panel["targets"][0]["expr"]))
        for name in set(re.findall(r"millrace_\w+", (MONITORING / "alerts.yml").read_text())):
            assert query(name), name


def test_alerts_fire_on_trouble_and_rest_without_it(lab):
    """Their input is what a real instance exports, with some series bent for half an hour."""
    exported = lab.start_watched([lab.checked("a")], **with_certificate(lab)).metrics()
    start, expiry = [next(name for name in exported if f"certificate_{word}_" in name)
                     for word in ["start", "expiry"]]
    listener = 'millrace_listener_endings_total{listener="main",reason="queue_timeout"}'

    def life(begins_at, expires_at):
        """The rules are tried at 1740 s after 1970."""
        return {start: f"{begins_at}+0x30", expiry: f"{expires_at}+0x30"}
    cases = {
        None: {},
        "MillraceCertificateExpiring": life(-80 * DAY, 13 * DAY),
        "MillraceCertificateInvalid": life(-80 * DAY, 60),
        "MillracePoolDown": {'millrace_pool_serving_backends{pool="main"}': "0+0x30"},
        "MillraceClientsFailing": {listener: "0+5x30",
                                   'millrace_listener_sessions_total{listener="main"}': "0+100x30"},
        "MillraceReloadFailed": {"millrace_last_reload_failed": "1+0x30"},
        "MillraceNameUnresolved": {'millrace_pool_unresolved_names{pool="main"}': "1+0x30"},
        "MillraceNearlyFull": {"millrace_open_sessions": "999999999+0x30"},
        "MillraceMemoryShort": {"millrace_memory_reserved_bytes": "1e15+0x30"},
        "MillraceWorkerStalled": {'millrace_worker_advancing{worker="0"}': "0+0x30"},
        "MillraceWorkerSaturated": {'millrace_worker_cpu_seconds_total{worker="0"}': "0+59x30"},
        "MillraceLogLinesDropped": {"millrace_access_log_dropped_lines_total": "0+1x30"},
    }
    exported.update({start: 0, expiry: 3600})
    more_cases = [(None, life(-350 * DAY, 15 * DAY)),
                  ("MillraceCertificateInvalid", life(DAY, 9 * DAY)),
                  ("MillraceCertificateExpiring", life(-1700, 1900))]
    assert all(name in exported for bent in cases.values() for name in bent)
    tests = [{
        "interval": "1m",
        "input_series": [{"series": name, "values": bent.get(name, f"{value}+0x30")}
                         for name, value in exported.items()],
        "promql_expr_test": [{
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "29m",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] * bool(alert)}],
    } for alert, bent in [*cases.items(), *more_cases]]
    output_of("promtool", "test", "rules", lab.write("rules.yml", json.dumps(
        {"rule_files": [str(MONITORING / "alerts.yml")], "tests": tests})))


def test_endless_chunk_line_causes_no_spin(lab):
    proxy = lab.start_watched([lab.backend()])
    lab.connect(proxy.status_port).sendall(
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + b"0" * 40000)
    proxy.assert_no_spin()
    assert proxy.get("/healthz")[0] == 200
