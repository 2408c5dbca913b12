"""ctl's commands for backends and sessions, and top."""
import json
import re
import subprocess

import pytest

from harness import (Checked, echoes, eventually, free_port, group, in_background, output_of,
                     read_exactly, read_to_end)
from servers import Dnsmasq
from wire import hello


def test_weight_drain_and_enable(lab):
    proxy = lab.start([lab.checked("a"), lab.checked("b")], workers=2, pool='on_down = "cut";')
    client = lab.visit(proxy)[0]
    assert lab.ctl(proxy, "backend", "main/b", "weight", 3).returncode == 0
    assert sorted(lab.names(proxy, 8)) == list("aabbbbbb")
    assert "draining" in lab.ctl(proxy, "backend", "a", "drain").stdout
    assert lab.names(proxy, 5) == "bbbbb" and echoes(client)
    lab.ctl(proxy, "backend", "a", "enable")
    lab.ctl(proxy, "backend", "b", "weight", "reset")
    assert sorted(lab.names(proxy, 4)) == list("aabb")
    assert "did you mean a?" in lab.ctl(proxy, "backend", "main/aa", "drain").stderr


def test_drain_can_wait_until_the_backend_is_empty(lab):
    proxy = lab.start([lab.checked("a")])
    client = lab.visit(proxy)[0]
    result = lab.ctl(proxy, "backend", "a", "drain", "--wait", "--timeout", "100ms")
    assert result.returncode == 1 and "still open: 1" in result.stderr
    lab.ctl(proxy, "backend", "a", "enable")
    waiting = in_background(lab.ctl, proxy, "backend", "a", "drain", "--wait", "--json")
    proxy.wait_for_states("draining")
    assert echoes(client) and not waiting.done()
    client.close()
    assert json.loads(waiting.result().stdout)["backends"][0]["sessions"] == 0


def test_disabled_backend_counts_as_down_and_is_checked_before_it_returns(lab):
    backend = lab.checked("a")
    proxy = lab.start([backend], pool='on_down = "cut"; when_all_down = "try_all";'
                      'queue_timeout = "50ms";' + Checked.CHECK)
    client = lab.visit(proxy)[0]
    proxy.command("backend", backend.service.address, "disable")
    assert read_to_end(client) == lab.fetch(proxy.port) == (b"", "reset")
    assert proxy.command("backend", "a", "enable")["backends"][0]["state"] == "unchecked"
    proxy.wait_for_states("up")


def test_name_covers_its_addresses_and_failing_backends_are_listed_first(lab):
    dns = Dnsmasq(lab, free_port(), "127.0.0.2 app.test\n127.0.0.3 app.test\n")
    proxy = lab.start([lab.checked("a"), "app.test:1", "gone.test:1"], dns_servers=dns.address,
                      pool=Checked.CHECK)
    proxy.wait_for_states("up", "down", "down")
    rows = lab.ctl(proxy, "backend").stdout.splitlines()[3:]
    assert [row.endswith("Connection refused") for row in rows] == [True, True, False]
    eventually(lambda: "gone.test:1  Domain name not found" in lab.ctl(proxy, "status").stdout)
    proxy.command("backend", "main/app.test:1", "disable")
    assert proxy.states() == ["up", "disabled", "disabled"]


@pytest.mark.every_engine
def test_sessions_are_listed_filtered_and_killed(lab):
    proxy = lab.start([lab.checked("a", max_connections=200),
                       lab.checked("b", max_connections=200)],
                      workers=3, pool='queue_timeout = "1m";', listener="""preread_timeout = "1m";
                      routes = { sni = "x.test"; pool = "main"; };""")

    def matched(*words):
        return proxy.command("sessions", *words)["matched"]
    clients = []
    for number in range(400):
        clients.append(lab.connect(proxy.port, source=f"127.0.{number % 4}.1"))
        clients[-1].sendall(hello("X.test") if number < 10 else b"plain")
        read_exactly(clients[-1], 1)
    silent, waiting = lab.connect(proxy.port), lab.connect(proxy.port)
    waiting.sendall(b"plain")
    proxy.wait_for_queue(1)
    eventually(lambda: matched() == 402)
    assert [matched(word) for word in ["backend=main/a", "client=127.0.2.0/23", "sni=x.test",
                                       "state=queued", "state=preread", "pool=main", "listener=x"]
            ] == [200, 200, 10, 1, 1, 401, 0]
    assert [matched(f"worker={n}") for n in range(3)] == proxy.per_worker("sessions")
    [largest] = proxy.command("sessions", "sort=bytes", "limit=1")["sessions"]
    assert largest["sni"] == "X.test" and largest["id"] in lab.ctl(proxy, "sessions").stdout

    assert proxy.command("kill", "state=queued") == {"killed": 1}
    assert read_to_end(waiting) == (b"", "reset")
    assert lab.ctl(proxy, "kill", largest["id"]).stdout.split() == ["killed", "1"]
    assert lab.ctl(proxy, "kill", largest["id"]).returncode == 1
    assert proxy.command("kill", largest["backend"]) == {"killed": 199}
    victims = clients[largest["backend"] == "b"::2]
    assert {read_to_end(client)[1] for client in victims} == {"reset"} and matched() == 201
    silent.close()


def test_ctl_asks_again_only_where_that_is_safe(lab):
    server = lab.backend(path=lab.folder / "admin")

    def run(words, *replies):
        result = in_background(lab.run, "ctl", "--socket", lab.folder / "admin", *words)
        for reply in replies:
            with server.accept() as peer:
                assert json.loads(peer.recv(4096)) == words
                peer.sendall(reply)
        return result.result()
    assert run(["status"], b'{"pools":[', b'{"pid":1}\n').stdout.split() == ["pid", "1"]
    assert run(["kill", "a"], b'{"error":"x","busy":true}\n', b'{"killed":1}\n').returncode == 0
    assert "cut short" in run(["reload"], b'{"details":[').stderr


def test_top_in_tmux(lab):
    failing = lab.backend().greet(b"\x1b]0;owned\x07\x1b[2J")
    proxy = lab.start([lab.checked("a"), group(address=failing.address, name="b")], workers=2,
                      pool=Checked.CHECK)
    proxy.wait_for_states("up", "down")
    client = lab.visit(proxy)[0]
    tmux = ["tmux", "-S", lab.folder / "tmux", "-f", "/dev/null"]

    def screen():
        assert echoes(client)
        return output_of(*tmux, "capture-pane", "-p").decode()
    output_of(*tmux, "new-session", "-d", "-x", 130, "-y", 30,
              f"echo before; {lab.binary} top --socket {proxy.admin_path}; echo status $?; cat")
    try:
        shown = eventually(lambda: "busiest sessions" in (text := screen()) and text)
        print(shown)
        assert all(words in shown for words in ["millrace: serving", "CPU%", "QUEUED",
                                                r'got "\x1b]0;owned',
                                                "%s:%d" % client.getsockname()])
        output_of(*tmux, "resize-window", "-x", 40, "-y", 8)
        eventually(lambda: (text := screen()).startswith("millrace") and "not up" in text)
        output_of(*tmux, "send-keys", "q")
        eventually(lambda: screen().split() == ["before", "status", "0"])
    finally:
        subprocess.run([*tmux, "kill-server"])
    assert "not up" in lab.run("top", "--socket", proxy.admin_path).stdout


def test_names_need_not_be_ascii_and_the_socket_is_found_from_any_folder(lab):
    path = lab.config([group(address="127.0.0.1:1", name="zürich")], admin_socket="admin.sock")[0]
    proxy = lab.launch(["-c", path], lab.folder / "admin.sock", cwd="/")
    assert lab.run("ctl", "-c", path, "backend", "zürich", "drain", cwd="/usr").returncode == 0
    assert proxy.states() == ["draining"]


def test_kill_fails_for_a_name_that_neither_the_config_nor_a_session_has(lab):
    first, second = lab.checked("a"), lab.checked("b")
    proxy = lab.start([first], pool='on_remove = "keep";')
    client = lab.visit(proxy)[0]
    for word, advice in [("main/aa", "did you mean a?"), ("pool=x", "no pool x"),
                         ("listener=x", "no listener x"), ("main", "write pool=main"),
                         ("127.0.0.1", "write client=127.0.0.1")]:
        result = lab.ctl(proxy, "kill", word)
        assert result.returncode == 1 and advice in result.stderr
        assert advice in proxy.command("sessions", word)["warning"]
    assert lab.reload(proxy, [second], pool='on_remove = "keep";') and echoes(client)
    assert proxy.command("kill", "b") == {"killed": 0}
    assert proxy.command("kill", "a") == {"killed": 1}


def test_help_needs_no_instance(lab):
    shown = lab.run("ctl", "help")
    assert shown.returncode == 0 and "kill ID" in shown.stdout and "unban" in shown.stdout
    assert "kill" not in lab.run("ctl", "help", "ban").stdout
    assert "did you mean status?" in lab.run("ctl", "help", "statsu").stderr


def test_a_pool_can_be_listed_and_takes_no_order(lab):
    def listed(word):
        return [(row["pool"], row["name"]) for row in proxy.command("backend", word)["backends"]]
    proxy = lab.start([], body="""
        listeners = { main = { bind = "127.0.0.1:{port}"; pool = "web"; }; };
        pools = { web = { backends = ["127.0.0.1:1", "127.0.0.1:2"]; };
                  db = { backends = ({ address = "127.0.0.1:3"; name = "db"; }, "127.0.0.1:4"); };
        };""")
    assert listed("web") == [("web", "127.0.0.1:1"), ("web", "127.0.0.1:2")]
    assert listed("db") == [("db", "db")]
    assert "as web/NAME" in lab.ctl(proxy, "backend", "web", "drain").stderr
    assert "error" in proxy.command("backend", "web/", "drain")
    assert "draining" not in lab.ctl(proxy, "backend").stdout


def test_backends_are_shown_with_their_ages_and_a_set_weight_is_marked(lab):
    proxy = lab.start([lab.checked("a"), lab.checked("b", is_up=False)], pool=Checked.CHECK)
    proxy.wait_for_states("up", "down")
    assert "(ctl)" not in lab.ctl(proxy, "backend").stdout
    proxy.command("backend", "b", "weight", 7)
    for words in [["ctl", "backend"], ["ctl", "status"], ["top"]]:
        shown = lab.run(*words, "--socket", proxy.admin_path).stdout
        assert re.search(r" b .* down for \d+s .* 7 \(ctl\) .* \d+s ago: \w", shown), shown
