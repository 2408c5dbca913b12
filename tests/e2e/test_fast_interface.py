"""How the fast path is turned on, and what the commands, the metrics and the log say of it."""
import errno
import json
import re

import pytest

from harness import ROOT, denying, eventually, free_port, output_of, round_trip
from servers import status_page

ON = 'fast_path = true; fast_path_max_rtt = "off";'
ADDRESSES = ["-l", "127.0.0.1:1024", "-b", "127.0.0.1:1"]


def with_only(*capabilities):
    return ["setpriv", "--bounding-set", ",".join(["-all", *[f"+{each}" for each in capabilities]])]


def make_fast(proxy, client, server):
    eventually(lambda: round_trip(client, server) or proxy.status()["fast_sessions"])


def finding(lab, *arguments, **keywords):
    result = lab.run("doctor", "--json", *arguments, **keywords)
    assert result.returncode == 0, result.stderr
    [row] = [row for row in json.loads(result.stdout)["findings"] if row["subject"] == "fast_path"]
    return row["found"], row["advice"]


@pytest.mark.parametrize("flags, variable, expected", [
    ([], "", "false"), (["--fast-path"], "", "true"), (["--fast-path=auto"], "", '"auto"'),
    ([], "auto", '"auto"'), ([], "true", "true"), (["--fast-path=false"], "true", "false")])
def test_the_flag_or_the_variable_gives_the_setting(lab, flags, variable, expected):
    result = lab.run("check", "--print", *ADDRESSES, *flags, env={"MILLRACE_FAST_PATH": variable})
    assert f"fast_path = {expected};" in result.stdout, result.stderr


def test_mistakes_with_the_flag_are_named(lab):
    for arguments, status, message in [
            ([*ADDRESSES, "--fast-path=maybe"], 1, "auto"),
            ([*ADDRESSES, "--fast-path="], 1, "auto"),
            ([*ADDRESSES, "--fast-path", "auto"], 2, "--fast-path=auto"),
            (["-c", lab.config(["127.0.0.1:1"])[0], "--fast-path"], 2, "on a listener")]:
        result = lab.run("check", *arguments)
        assert result.returncode == status and message in result.stderr, result.stderr


@pytest.mark.plain_build
def test_bash_completes_the_flag(lab):
    for words, expected in [(["--f"], "--fast-path"), (["--fast-path", "="], "auto"),
                            (["--fast-path", "=", "a"], "auto"),
                            (["--fast-path", "=", "auto", "ch"], "check"),
                            (["ctl", "sessions", "f"], "fast_path=")]:
        assert output_of("bash", "-c", f"""source {ROOT}/deploy/completion.bash
            COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _millrace; echo "${{COMPREPLY[*]}}" """,
                         "bash", lab.binary, *words).decode().split() == [expected]


def test_the_flag_turns_it_on_and_auto_falls_back(private_network, lab):
    def addresses():
        return ["-l", f"127.0.0.1:{free_port()}", "-b", "127.0.0.1:1"]
    assert "fast path on" in lab.launch([*addresses(), "--fast-path"]).ready_line
    denied = denying(bpf=errno.EPERM)
    assert re.search(r"fast path off \(.*CAP_NET_ADMIN",
                     lab.launch([*addresses(), "--fast-path=auto"], prefix=denied).ready_line)
    result = lab.run(*addresses(), "--fast-path", prefix=denied)
    assert result.returncode == 1 and "CAP_NET_ADMIN" in result.stderr


def test_the_two_capabilities_are_enough(private_network, lab):
    make_fast(*lab.relay(listener=ON, prefix=with_only("bpf", "net_admin")))


def test_doctor_says_whether_the_host_allows_it(private_network, lab):
    def config(value):
        return "-c", lab.config(["127.0.0.1:1"], listener=f"fast_path = {value};")[0]
    found, advice = finding(lab)
    assert found == "allowed" and "firewall" in advice
    assert finding(lab, *config("true")) == ("on", None)
    found, advice = finding(lab, *config("true"), prefix=with_only("bpf", "net_admin"))
    assert found == "on" and "CAP_PERFMON" in advice

    found, advice = finding(lab, prefix=with_only("bpf"))
    assert found == "not allowed" and "CAP_NET_ADMIN" in advice
    assert finding(lab, *config('"auto"'), prefix=with_only("bpf")) == ("off", advice)
    result = lab.run("doctor", *config("true"), prefix=with_only("bpf"))
    assert result.returncode == 1 and advice in result.stderr

    output_of("ip", "link", "set", "lo", "down")
    found, advice = finding(lab)
    assert found == "not allowed" and "loopback" in advice


def test_every_view_shows_who_is_fast_and_why_others_are_not(private_network, lab):
    backend, log, path = lab.backend(), lab.folder / "access.log", lab.folder / "in.sock"
    proxy = lab.start_watched([backend], listener=ON, access_log=str(log),
                              bind=f'127.0.0.1:{{port}}", "unix:{path}')
    fast = lab.session(proxy, backend)
    make_fast(proxy, *fast)
    young = lab.session(proxy, backend)
    round_trip(*young)
    local = lab.connect_unix(path), lab.keep(backend.accept())
    round_trip(*local)

    def listed(*filters):
        return [row["fast_path"] for row in proxy.command("sessions", *filters)["sessions"]]
    assert sorted(listed()) == ["fast", "new", "unix"]
    assert [listed(f"fast_path={name}") for name in ["fast", "unix", "off"]] == [
        ["fast"], ["unix"], []]
    assert "write fast" in proxy.command("kill", "fast_path=yes")["error"]
    assert re.search(r"FAST_PATH.*\n.* fast ", lab.ctl(proxy, "sessions").stdout)

    before = proxy.status()["fast_bytes"]
    for _ in range(250):
        round_trip(*fast)
    listed()  # brings the counts up to date
    assert proxy.status()["fast_bytes"] == proxy.bytes_by_path()["fast"] == before + 2000
    assert re.search(r"fast_path +on\nfast_sessions +1\nfast_bytes +2.0k\n"
                     r"fast_outcomes +fast=1 unix=1\n", lab.ctl(proxy, "status").stdout)
    assert re.search(r"\nfast path on, sessions 1, bytes/s \S+, outcomes fast=1 unix=1\n",
                     lab.run("top", "--socket", proxy.admin_path).stdout)
    assert proxy.metrics().items() >= {
        'millrace_fast_path_info{fast_path="on"}': 1, "millrace_fast_sessions": 1,
        'millrace_fast_outcomes_total{status="unix"}': 1,
        'millrace_fast_outcomes_total{status="full"}': 0}.items()

    proxy.command("kill", "fast_path=fast")
    eventually(lambda: sorted(listed()) == ["new", "unix"])
    for end in young + local:
        end.close()
    eventually(lambda: log.read_text().count("\n") == 3)
    assert sorted(json.loads(line)["fast_path"] for line in log.read_text().splitlines()) == [
        "fast", "new", "unix"]


@pytest.mark.plain_build
def test_the_page_shows_it(private_network, lab):
    backend = lab.backend()
    proxy = lab.start_watched([backend], listener=ON)
    make_fast(proxy, *lab.session(proxy, backend))
    with status_page(lab, proxy) as page:
        page.wait_for("#fast", "1 open.* fast 1")


def test_the_text_mentions_it_only_if_it_was_asked_for(private_network, lab):
    def texts(proxy):
        return [lab.ctl(proxy, "status").stdout, lab.ctl(proxy, "sessions").stdout,
                lab.run("top", "--socket", proxy.admin_path).stdout]
    proxy, client, server = lab.relay()
    round_trip(client, server)
    assert "fast" not in "".join([proxy.ready_line, *texts(proxy)]).lower()
    assert proxy.status()["fast_path"] == {"name": "off", "why": None}

    status, _, top = texts(lab.start(["127.0.0.1:1"], listener='fast_path = "auto";',
                                     prefix=denying(bpf=errno.EPERM)))
    assert re.search("fast_path +off: .*CAP_BPF", status)
    assert re.search("fast path off: .*CAP_BPF", top)
