"""What the status says of when things happened: to backends, to the process, to certificates."""
import json
import time

import pytest

from harness import Checked, eventually, group, read_exactly, read_to_end
from servers import dated_certificate
from test_control_pressure import begin_command

HOUR, DAY = 3600, 86400


def assert_dates(proxy, index, name, earliest, latest):
    """That the backend's age of that name leads back to between two readings of the clock."""
    before, age, after = time.monotonic(), proxy.backends()[index][name], time.monotonic()
    assert before - age - 0.005 <= latest and earliest <= after - age + 0.005, name


def test_times_of_backends_survive_reloads_and_takeovers(lab):
    backends = [lab.checked("a"), lab.checked("b")]
    started = time.monotonic()
    proxy = lab.start(backends, pool=Checked.CHECK)
    proxy.wait_for_states("up", "up")
    was_up = time.monotonic()
    eventually(lambda: proxy.backends()[0]["state_seconds"] > 0.1)
    failing = time.monotonic()
    backends[0].is_up = False
    proxy.wait_for_states("down", "up")
    assert_dates(proxy, 0, "state_seconds", failing, time.monotonic())
    eventually(lambda: proxy.backends()[0]["state_seconds"] > 0.1)
    recovering = time.monotonic()
    backends[0].is_up = True
    proxy.wait_for_states("up", "up")
    recovered = time.monotonic()
    proxy.command("backend", "b", "weight", 1)
    eventually(lambda: proxy.backends()[0]["state_seconds"] > 0.1)

    assert lab.reload(proxy, [*backends, lab.checked("c")], pool=Checked.CHECK)
    for _ in range(2):
        assert_dates(proxy, 0, "state_seconds", recovering, recovered)
        assert_dates(proxy, 0, "last_failure_seconds", failing, recovered)
        assert_dates(proxy, 1, "state_seconds", started, was_up)
        assert proxy.backends()[1]["last_failure_seconds"] is None
        assert [each["weight_is_set"] for each in proxy.backends()] == [False, True, False]
        proxy = lab.take_over(proxy)
    draining = time.monotonic()
    proxy.command("backend", "b", "drain")
    assert_dates(proxy, 1, "state_seconds", draining, time.monotonic())
    assert not proxy.command("backend", "b", "weight", "reset")["backends"][0]["weight_is_set"]


def test_failed_connects_are_dated_until_one_succeeds(lab):
    dead = lab.dead_backend()
    proxy = lab.start_watched([group(address=dead.address, name="a")], pool="retries = 0;")
    series = 'millrace_backend_last_failure_seconds{pool="main",backend="a"}'
    assert series not in proxy.metrics()
    moments = []
    for _ in range(2):
        began = time.monotonic()
        assert lab.fetch(proxy.port) == (b"", "reset")
        moments.append((began, time.monotonic()))
        eventually(lambda: proxy.metrics()[series] > 0.1)
    proxy = lab.take_over(proxy)
    assert proxy.backends()[0]["last_failure"] == "a connect failed: Connection refused"
    assert_dates(proxy, 0, "failing_seconds", *moments[0])
    assert_dates(proxy, 0, "last_failure_seconds", *moments[1])
    lab.backend(port=dead.port).greet(b"a")
    assert lab.fetch(proxy.port) == (b"a", "fin")
    assert proxy.backends()[0]["failing_seconds"] is None


def test_failed_handshakes_count_as_one_run_of_failed_connects(lab):
    backend = lab.backend().greet(b"this is not TLS")
    proxy = lab.start([backend], pool="retries = 0; tls = { verify = false; };")
    began = time.monotonic()
    assert lab.fetch(proxy.port) == (b"", "reset")
    ended = time.monotonic()
    eventually(lambda: proxy.backends()[0]["failing_seconds"] > 0.1)
    assert lab.fetch(proxy.port) == (b"", "reset")
    assert proxy.backends()[0]["last_failure"] == "a connect failed: the TLS handshake failed"
    assert_dates(proxy, 0, "failing_seconds", began, ended)


@pytest.mark.parametrize("balance, standby", [("round_robin", [False, False, True]),
                                              ("failover", [False, True, True])])
def test_standby_backends(lab, balance, standby):
    backends = [lab.checked("a"), lab.checked("b"), lab.checked("c", backup=True)]
    proxy = lab.start(backends, pool=f'balance = "{balance}"; {Checked.CHECK}')
    proxy.wait_for_states("up", "up", "up")
    assert [each["standby"] for each in proxy.backends()] == standby
    backends[0].is_up = backends[1].is_up = False
    proxy.wait_for_states("down", "down", "up")
    assert [each["standby"] for each in proxy.backends()] == [False] * 3


def listeners_with(files):
    """A config's body that loads those certificates, in that order."""
    routes = ", ".join(f"""{{ sni = "n{index}.test"; pool = "main";
                              tls = {{ cert_file = "{path}"; }}; }}"""
                       for index, path in enumerate(files))
    return f"""listeners = {{ main = {{ bind = "127.0.0.1:{{port}}"; routes = ({routes}); }}; }};
               pools = {{ main = {{ backends = "127.0.0.1:1"; }}; }};"""


def test_certificates_are_near_their_end_by_their_length_of_life(lab):
    now = int(time.time())
    lives = {"a.test": (-350 * DAY, 15 * DAY, "valid"),
             "b.test": (-350 * DAY, 13 * DAY, "expiring"),
             "c.test": (-HOUR + 900, 900, "valid"), "d.test": (-HOUR + 600, 600, "expiring"),
             "e.test": (-HOUR, -60, "expired"), "f.test": (HOUR, DAY, "not_yet_valid")}
    files = [dated_certificate(lab, name, now + begins, now + ends)
             for name, (begins, ends, _) in lives.items()]
    proxy = lab.start_watched([], body=listeners_with(files[::-1] + files))
    listed, metrics = proxy.status()["certificates"], proxy.metrics()
    assert {each["name"]: (each["begins_at"] - now, each["expires_at"] - now, each["state"])
            for each in listed} == lives and len(listed) == len(lives)
    assert DAY <= listed[1]["state_seconds"] <= DAY + time.time() - now
    labels = f'{{file="{files[1]}",name="b.test",kind="EC"}}'
    assert metrics["millrace_certificate_expiry_timestamp_seconds" + labels] == now + 13 * DAY
    assert metrics["millrace_certificate_start_timestamp_seconds" + labels] == now - 350 * DAY


def test_a_reload_within_the_certificates_repeats_and_loses_none(lab):
    text = dated_certificate(lab, "a.test", time.time() - DAY, time.time() + DAY).read_text()
    files = [lab.write(f"{'x' * 200}-{index:03}.pem", text) for index in range(300)]
    proxy = lab.start([], body=listeners_with(files[20:]))
    command = begin_command(lab, proxy, "status")
    start = read_exactly(command, 30000)
    assert lab.reload(proxy, [], body=listeners_with(files[::-2]))
    listed = [each["file"] for each in json.loads(start + read_to_end(command)[0])["certificates"]]
    assert len(listed) == len(set(listed)) and set(map(str, files[21::2])) <= set(listed)
    assert str(files[20]) in listed and str(files[-2]) not in listed
