"""Port ranges, backends that take the client's port, and wildcards beside specific addresses."""
import pytest

from harness import eventually, group, output_of

pytestmark = pytest.mark.usefixtures("private_network")


def listeners(**binds_and_backends):
    return "listeners = {%s};" % "".join(
        f'{name} = {{ bind = "{bind}"; pool = {group(backends=backend)}; }};'
        for name, (bind, backend) in binds_and_backends.items())


def test_range_reaches_the_same_port_of_the_backend(lab):
    for port in [7000, 7001, 7003]:
        lab.backend("127.0.0.2", port).answer(str(port))
    lab.backend("127.0.0.3", 7000).answer("7000")
    for host in ["127.0.0.2", "127.0.0.3"]:
        lab.backend(host, 9000).greet(b"")
    backends = ["127.0.0.2:*", "127.0.0.3:*"]
    settings = {"pool": 'retries = 0; check = { port = 9000; }; balance = "first";',
                "listener": 'require_proxy_from = "127.0.0.9"; allow_direct = true;'}
    proxy = lab.start(backends, bind="127.0.0.1:7000-7002", **settings)
    assert [lab.ask(port, b"") for port in [7000, 7001]] == ["7000", "7001"]
    header = b"PROXY TCP4 192.0.2.1 192.0.2.2 1 7003\r\n"
    assert lab.ask(7001, header, source="127.0.0.9") == "7001"
    assert [lab.ask(7002, b"") for _ in range(6)] == ["reset"] * 6
    assert [(each["address"], each["state"]) for each in proxy.backends()] == [
        (address, "up") for address in backends]

    lab.backend("127.0.0.1", 7004)
    lab.rewrite(proxy, backends, bind="127.0.0.1:7001-7005", **settings)
    assert "on port 7004 of 127.0.0.1:7001-7005" in lab.ctl(proxy, "reload").stderr
    lab.take_over(proxy, backends, bind="127.0.0.1:7001-7003", **settings)
    assert [lab.ask(port, b"") for port in [7001, 7003]] == ["7001", "7003"]


def test_client_port_that_leads_back_is_refused(lab):
    for body in [listeners(a=(":7000-7009", "127.0.0.2:*")),
                 listeners(a=("127.0.0.1:7000-7009", "127.0.0.2:*"),
                           b=("127.0.0.2:7005", "127.0.0.1:*"))]:
        result = lab.run("-c", lab.config([], body=body)[0])
        assert result.returncode == 1 and "would forward to itself" in result.stderr


def test_specific_address_wins_over_a_wildcard_on_its_port(lab):
    def answers():
        return b"".join(lab.fetch(7000, host)[0] for host in ["127.0.0.1", "127.0.0.2", "::1"] * 4)

    def reload(**body):
        assert lab.reload(proxy, [], body=listeners(**body), workers=2)

    wide = ":7000", lab.backend().greet(b"w").address
    narrow = "127.0.0.2:7000", lab.backend().greet(b"n").address
    proxy = lab.start([], body=listeners(wide=wide, narrow=narrow), workers=2)
    assert answers() == b"wnw" * 4
    rival = lab.config([], body=listeners(wide=wide, narrow=narrow))[0]
    assert "another millrace" in lab.run("-c", rival).stderr
    reload(wide=wide)
    eventually(lambda: output_of("ss", "-Hltn", "src", narrow[0]) == b"")
    assert answers() == b"www" * 4
    reload(wide=wide, narrow=narrow)
    assert answers() == b"wnw" * 4
    reload(narrow=narrow)
    reload(wide=(":7000", narrow[0]), narrow=narrow)  # which is no loop
    proxy = lab.take_over(proxy)
    assert answers() == b"nnn" * 4
