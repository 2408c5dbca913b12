"""A new config, in the same process."""
import os
import signal

import pytest

from harness import (Callers, Checked, Streams, echoes, eventually, free_port, group, output_of,
                     read_exactly, read_to_end, round_trip)
from servers import Dnsmasq
from wire import hello


@pytest.mark.every_engine
def test_a_thousand_reloads_under_load(lab):
    backend, short, callers_port = lab.backend(), lab.backend().answer("ok"), free_port()

    def settings(turn):
        spare = f'spare = {{ bind = "unix:{lab.folder}/spare"; pool = "long"; }};' * (turn % 2)
        return dict(workers=2, body=f"""listeners = {{ {spare}
            long = {{ bind = "127.0.0.1:{{port}}"; pool = "long"; idle_timeout = "{1 + turn}h"; }};
            short{turn // 100} = {{ bind = "127.0.0.1:{callers_port}"; pool = "short{turn}"; }}; }};
          pools = {{
            long = {{ backends = {group(address=backend.address, weight=1 + turn % 7)}; }};
            short{turn} = {{ backends = "{short.address}"; }}; }};""")
    proxy = lab.start([], **settings(0))
    streams = Streams([lab.session(proxy, backend) for _ in range(3)])
    callers, sizes = Callers(callers_port, b"ok"), []
    for turn in range(1, 1001):
        assert lab.reload(proxy, [], **settings(turn))
        sizes.append(proxy.resident())
    streams.finish()
    callers.finish()
    assert set(proxy.endings()) <= {"client_closed", "backend_closed"}
    assert proxy.status()["reloads"] == 1000
    print(f"resident: {min(sizes[200:300])} after 200, {min(sizes[900:])} after 900")
    if "sanitized" not in str(lab.binary):  # which keeps what is freed, and finds leaks itself
        assert min(sizes[900:]) - min(sizes[200:300]) < 1 << 20


def test_health_counters_and_overrides_carry_over(lab):
    def ageless():
        return [{name: value for name, value in backend.items() if not name.endswith("_seconds")}
                for backend in proxy.backends()]
    up, down, drained = lab.checked("a"), lab.checked("b", is_up=False), lab.checked("c")
    check = Checked.CHECK.replace("20ms", "1h")
    proxy = lab.start([up, down, drained], pool=check)
    proxy.wait_for_states("up", "down", "up")
    proxy.command("backend", "c", "drain")
    proxy.command("backend", "a", "weight", 7)
    lab.names(proxy, 3)
    proxy.endings()
    before = ageless()
    down.is_up = True  # which nothing must find out for an hour
    assert lab.reload(proxy, [drained, down, up], pool=check + 'balance = "least_conn";')
    assert ageless() == before[::-1]
    assert proxy.status()["listeners"][0]["sessions_total"] == 3
    assert lab.reload(proxy, [drained, down, up], pool=Checked.CHECK)
    proxy.wait_for_states("draining", "up", "up")


def test_constant_reloads_do_not_hold_up_a_verdict(lab):
    backend = lab.checked("a")
    pool = Checked.CHECK.replace("20ms", "100ms").replace("fall = 1", "fall = 3")
    proxy = lab.start([backend], pool=pool)
    proxy.wait_for_states("up")
    backend.is_up = False
    eventually(lambda: lab.reload(proxy, [backend], pool=pool) and proxy.states() == ["down"])


def test_older_sessions_obey_the_new_on_down_also_after_a_rename(lab):
    backend = lab.checked("a")
    proxy = lab.start([backend], pool=Checked.CHECK)
    client = lab.visit(proxy)[0]
    renamed = backend.address.replace('"a"', '"renamed"')
    assert lab.reload(proxy, [renamed], pool='on_down = "cut";' + Checked.CHECK)
    assert echoes(client) and proxy.backends()[0]["name"] == "renamed"
    backend.is_up = False
    assert read_to_end(client) == (b"", "reset")


@pytest.mark.parametrize("gone", ["backend", "pool"])
@pytest.mark.parametrize("on_remove", ["keep", "cut", "200ms"])
def test_on_remove(lab, on_remove, gone):
    pool = f'on_remove = "{on_remove}";'
    proxy = lab.start([lab.checked("a")], pool=pool)
    client, other = lab.visit(proxy)[0], lab.checked("b")
    body = f"""listeners = {{ main = {{ bind = "127.0.0.1:{{port}}";
        pool = {{ backends = {other.address}; }}; }}; }};""" if gone == "pool" else None
    assert lab.reload(proxy, [other], pool=pool, body=body)
    assert lab.names(proxy, 2) == "bb"
    assert echoes(client) if on_remove == "keep" else read_to_end(client) == (b"", "reset")


def test_inserting_a_route_leaves_the_pools_of_the_others_alone(lab):
    first, second = lab.checked("a"), lab.checked("b")
    routes = [f'{{ from = "{prefix}"; '
              f'pool = {{ backends = {backend.address}; on_down = "cut"; }}; }}'
              for prefix, backend in [("127.0.0.0/8", first), ("127.9.0.0/16", second)]]
    proxy = lab.start([first], listener=f"routes = ({routes[0]});")
    client = lab.visit(proxy)[0]
    assert lab.reload(proxy, [first], listener=f"routes = ({routes[1]}, {routes[0]});")
    assert lab.visit(proxy, source="127.9.0.1")[1] == "b" and echoes(client)
    assert proxy.command("kill", "main[*@127.0.0.0/8]/a") == {"killed": 1}


@pytest.mark.every_engine
def test_waiting_clients_follow_the_new_config(lab):
    down, new = lab.checked("a", is_up=False), lab.checked("b")
    routes = 'preread_timeout = "1m"; routes = { sni = "a.test"; pool = "%s"; };'
    proxy = lab.start([down], listener=routes % "main",
                      pool='queue_timeout = "1m";' + Checked.CHECK)
    queued, reading = lab.connect(proxy.port), lab.connect(proxy.port)
    queued.sendall(hello("a.test"))
    reading.sendall(hello("a.test")[:20])
    proxy.wait_for_queue(1)
    eventually(lambda: proxy.status()["sessions"] == 2)
    assert lab.reload(proxy, [], body=f"""pools = {{ new = {{ backends = {new.address}; }}; }};
        listeners = {{ main = {{ bind = "127.0.0.1:{{port}}"; {routes % "new"} }}; }};""")
    assert read_exactly(queued, 1 + len(hello("a.test"))) == b"b" + hello("a.test")
    reading.sendall(hello("a.test")[20:])
    assert read_exactly(reading, 1) == b"b"


def test_queued_clients_get_the_new_settings_of_their_pool_and_keep_their_order(lab):
    patient = 'queue_timeout = "1m"; max_queue = 3;'
    proxy = lab.start([lab.checked("a", is_up=False)], workers=2,
                      pool='send_proxy = "v1";' + patient + Checked.CHECK)
    clients = []
    for length in range(1, 4):
        clients.append(lab.connect(proxy.port))
        proxy.wait_for_queue(length)
    new = lab.checked("b", is_up=False, max_connections=1)
    assert lab.reload(proxy, [new], workers=2, pool=patient.replace("3", "1") + Checked.CHECK)
    eventually(lambda: proxy.command("sessions", "state=queued")["matched"] == 3)
    new.is_up = True
    for client in clients:
        assert read_exactly(client, 1) == b"b" and echoes(client)
        client.close()


def test_new_dns_server_is_asked_at_once_and_the_status_port_can_widen(private_network, lab):
    old, new = [Dnsmasq(lab, free_port(), f"127.0.0.{n} app.test\n", ttl=600) for n in [2, 3]]
    proxy = lab.start_watched(["app.test:1"], dns_servers=old.address)
    eventually(proxy.backends)
    assert lab.reload(proxy, ["app.test:1"], dns_servers=new.address,
                      status_listen=f":{proxy.status_port}")
    eventually(lambda: "127.0.0.3" in proxy.get("/metrics")[1])


@pytest.mark.every_engine
def test_limits_and_timeouts_apply_to_open_sessions(lab):
    backend, limit = lab.checked("a"), "per_client = { max_connections = 9; };"
    proxy = lab.start([backend],
                      listener=limit + 'idle_timeout = "off"; dead_peer_timeout = "off";')
    clients = [lab.visit(proxy)[0] for _ in range(2)]
    for listener in [limit.replace("9", "2"), limit + "max_connections = 2;",
                     'deny = "127.0.0.1";']:
        assert lab.reload(proxy, [backend], listener=listener)
        proxy.command("sessions")  # which the worker answers after the reload
        assert lab.ask(proxy.port, b"") == "reset" and all(map(echoes, clients))
    assert lab.reload(proxy, [backend], listener='idle_timeout = "100ms";')
    assert proxy.endings() == {"client_limit": 1, "listener_full": 1, "denied": 1,
                               "idle_timeout": 2}


@pytest.mark.every_engine
def test_addresses_come_go_and_widen_without_a_gap(private_network, lab):
    backend, path = lab.backend().answer("ok"), lab.folder / "front"
    proxy = lab.start([backend], workers=2)
    callers = Callers(proxy.port, b"ok")
    for bind in [":{port}", "0.0.0.0:{port}", f'127.0.0.1:{{port}}", "unix:{path}'] * 3:
        assert lab.reload(proxy, [backend], workers=2, bind=bind)
        assert path.exists() == ("unix" in bind)
    callers.finish()
    assert lab.reload(proxy, [backend], workers=2, bind=f"unix:{path}",
                      listener='socket_mode = "0606";')
    assert path.stat().st_mode & 0o777 == 0o606

    def is_refused():
        try:
            lab.ask(proxy.port, b"")
        except ConnectionRefusedError:
            return True
    eventually(is_refused)


def test_failed_reload_changes_nothing_and_says_why(lab):
    backend, other, busy, extra = lab.checked("a"), lab.checked("b"), lab.backend(), free_port()
    proxy = lab.start([backend])
    client = lab.visit(proxy)[0]
    for settings, cause in [
        (dict(pool="balance = ;"), "config-0.conf:"),
        (dict(pool='balance = "x"; retries = -1;'), "retries"),
        (dict(bind=f'127.0.0.1:{extra}", "{busy.address}'), "Address already in use"),
        (dict(workers=2), "workers has changed, which takes a new process: run millrace -c"),
        (dict(engine="epoll"), "--takeover"),
        (dict(access_log="/missing/a.log"), "cannot open the access log"),
    ]:
        lab.rewrite(proxy, [other], **settings)
        result = lab.ctl(proxy, "reload")
        assert result.returncode == 1 and cause in result.stderr and proxy.wait_for_log(cause)
        assert lab.names(proxy, 1) == "a" and echoes(client)
    with pytest.raises(ConnectionRefusedError):
        lab.connect(extra)
    for content in ["", proxy.config_path.read_text()[:-20]]:
        proxy.config_path.write_text(content)
        assert lab.ctl(proxy, "reload").returncode == 1
    assert proxy.status()["last_reload_failed"] and proxy.status()["failed_reloads"] == 8
    lab.rewrite(proxy, [other])
    proxy.signal(signal.SIGHUP)
    proxy.wait_for_log("reloaded")
    assert lab.names(proxy, 1) == "b" and not proxy.status()["last_reload_failed"]


def test_top_level_settings_change(lab):
    backend, dns = lab.checked("a"), Dnsmasq(lab, free_port(), "127.0.0.1 app.test\n")
    proxy = lab.start([backend])
    proxy.status_port, moved = free_port(), lab.folder / "moved.sock"
    assert lab.reload(proxy, [f"app.test:{backend.service.port}"], dns_servers=dns.address,
                      status_listen=f"127.0.0.1:{proxy.status_port}", access_log="a.log",
                      max_connections=50, log_level="debug", admin_socket=str(moved))
    assert not proxy.admin_path.exists()
    proxy.admin_path = moved
    assert lab.names(proxy, 1) == "a" and proxy.metrics()["millrace_max_connections"] == 50
    proxy.wait_for_log("session ended")
    eventually((lab.folder / "a.log").read_text)
    proxy.stop()


def test_watching_notices_every_swap_of_a_config_map_and_every_named_file(lab):
    backends = {name: lab.checked(name) for name in "ab"}
    admin_path, port = lab.folder / "admin", free_port()

    def publish(turn, name):
        path = lab.config([backends[name]], port=port, admin_socket=str(admin_path),
                          watch_config=True,
                          listener=f'deny_file = "{lab.folder}/denied";')[0]
        os.utime(path.replace(lab.write(f"..{turn}/a.conf", "")), (0, 0))
        (lab.folder / "..new").symlink_to(f"..{turn}")
        (lab.folder / "..new").replace(lab.folder / "..data")
    lab.write("denied", "192.0.2.1")
    publish(0, "a")
    (lab.folder / "a.conf").symlink_to("..data/a.conf")
    proxy = lab.launch(["-c", lab.folder / "a.conf"], admin_path, port)
    for turn, name in enumerate("bab", 1):
        publish(turn, name)
        eventually(lambda: lab.names(proxy, 1) == name)
    lab.write("denied", "not an address")
    proxy.wait_for_log("the reload failed")
    lab.write("denied", "127.0.0.1")
    eventually(lambda: lab.ask(port, b"") == "reset")
    assert (proxy.status()["reloads"], proxy.status()["failed_reloads"]) == (4, 1)


def test_reload_without_a_file_is_refused(lab):
    backend, port = lab.backend(), free_port()
    proxy = lab.launch(["-l", f"127.0.0.1:{port}", "-b", backend.address], port=port)
    proxy.signal(signal.SIGHUP)
    proxy.wait_for_log("started without a config file")
    round_trip(*lab.session(proxy, backend))


def test_each_failed_reload_says_why(lab):
    proxy = lab.start([lab.backend()])
    lab.rewrite(proxy, [f"127.0.0.1:{proxy.port}"])
    for _ in range(2):
        [detail] = proxy.command("reload")["details"]
        assert "would forward to itself" in detail


def test_address_with_a_zone_is_understood_inside_the_sandbox(private_network, lab):
    output_of("ip", "address", "add", "fe80::1/64", "dev", "lo", "nodad")
    proxy = lab.start(["127.0.0.1:1"], bind="[fe80::1%lo]:{port}")
    assert lab.reload(proxy, ["[fe80::1%lo]:1"], bind="[fe80::1%lo]:{port}")
    assert proxy.backends()[0]["address"] == "[fe80::1%lo]:1"


@pytest.mark.plain_build
def test_all_backends_of_a_large_pool_change_in_a_takeover(lab):
    """The old process waits three seconds at most."""
    def backends(first):
        return [f"127.{first}.{number // 250}.{number % 250 + 1}:1" for number in range(20000)]
    proxy = lab.take_over(lab.start(backends(1)), backends(2))
    assert [backend["address"] for backend in proxy.backends()] == backends(2)


def test_watch_sees_an_included_file_come_and_go(lab):
    def names():
        return [listener["name"] for listener in proxy.status()["listeners"]]
    backend, port = lab.backend().greet(b"a"), free_port()
    lab.write("conf.d/notes.txt", "")
    part = 'listeners = { %s = { bind = "127.0.0.1:%s"; pool = { backends = "%s"; }; }; };\n'
    proxy = lab.start([], watch_config=True,
                      body=part % ("main", "{port}", backend.address) + '@include "conf.d/*.conf"')
    added = lab.write("conf.d/new.conf", part % ("new", port, backend.address))
    eventually(lambda: names() == ["main", "new"])
    assert lab.fetch(port) == (b"a", "fin")
    added.unlink()
    eventually(lambda: names() == ["main"])
