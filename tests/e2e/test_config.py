"""Config files as people write them, through `millrace check`."""
import os
import re

import pytest

from harness import ROOT, output_of
from servers import certificate, tls_example_files

LISTENERS = 'listeners = { web = { bind = ":8080"; pool = "web"; }; };\n'
POOLS = 'pools = { web = { backends = ["127.0.0.1:81", "127.0.0.1:82"]; }; };\n'
CLEAN = "workers = 2;\n" + LISTENERS + POOLS


def printed(lab, content, **keywords):
    result = lab.run("check", "--print", "-c", lab.write("a.conf", content), **keywords)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def errors(lab, content):
    lab.write("a.conf", content)
    result = lab.run("check", "-c", "a.conf", cwd=lab.folder)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr.splitlines()


def test_harmless_variations_load_alike(lab):
    expected = printed(lab, CLEAN)
    for content in [
        "\ufeff" + CLEAN,
        CLEAN + "# no newline at the end",
        CLEAN + "// nor here",
        ("# comment\n" + CLEAN).replace("\n", "\r\n"),
        ("# comment\n" + CLEAN).replace("\n", "\r"),
        CLEAN.replace('82"]', '82",]'),
        CLEAN.replace('82"]', '82", # the last\n /* one */ ]'),
        CLEAN.replace("[", "(").replace("]", ")"),
        CLEAN.replace('"127.0.0.1:82"', '{ address = "127.0.0.1:82", weight = 1, }'),
        CLEAN.replace('":8080"', '[" :8080 "]'),
        CLEAN.replace(" =", ":").replace(";", ""),
        CLEAN.replace("2;", '"2";', 1),
        CLEAN.replace("2;", "002;", 1),
        CLEAN + 'drain_timeout = 25s; engine = "AUTO";',
        CLEAN + '# it\'s "quoted /* ünïcode\n/* " # \n@include "nothing" */',
    ]:
        assert printed(lab, content) == expected, content


def test_print_shows_defaults_and_derived_values_and_loads_again(lab):
    text = printed(lab, """
        admin_socket = "/tmp/a \\"b\\" \\\\ é";
        listeners = { a = { bind = ":1"; pool = "p"; idle_timeout = "90s"; };
                      b = { bind = ":2"; pool = "p"; idle_timeout = "off"; }; };
        pools = { p = { backends = "db:5432"; check = { interval = "1.5s"; fall = 010; }; }; };""")
    assert re.findall(r'half_close_timeout = "(.*)"', text) == ["90s", "1h"]
    for line in ['timeout = "1500ms";', "fall = 10;", "retries = 3;", 'drain_timeout = "25s";']:
        assert f" {line}\n" in text or f"\n{line}\n" in text
    assert re.search(r"^workers = \d+;", text) and printed(lab, text) == text


def test_environment(lab):
    content = 'workers = "${N}";\n' + LISTENERS.replace("8080", "${PORT:-8080}") + POOLS
    for extra in [{}, {"PORT": ""}, {"PORT": "8080"}]:
        assert printed(lab, content, env={**os.environ, "N": "2", **extra}) == printed(lab, CLEAN)
    assert '":90"' in printed(lab, content, env={**os.environ, "N": "2", "PORT": "90"})


@pytest.mark.parametrize("line, expected", [
    ("/* never closed\nengine = 1;", ["unclosed comment"]),
    ('"engine = 1;', ["unclosed string"]),
    ('user = "a;\nengine = "auto;', ["unclosed string"]),
    ("user = “a”;", ["straight double quotes"]),
    ("user = 'a';", ["straight double quotes"]),
    ("engine = epoll;", ["double quotes", "engine = epoll;"]),
    ("workers = 3;", ["set twice", "workers = 3;"]),
    ("max_connections = 4294967298;", ["max_connections", "4294967298", "from 1 to"]),
    ("max_connections = 0x100000002;", ["max_connections", "0x100000002"]),
    ("max_connections = 99999999999999999999999;", ["max_connections"]),
    ("max_connections = -1;", ["max_connections", "-1"]),
    ("max_connections = 1.5;", ["max_connections", "1.5", "whole number"]),
    ("drain_timeout = 30;", ["drain_timeout", "30", "with a unit"]),
    ('drain_timeout = "30s1m";', ["drain_timeout", "30s1m"]),
    ('drain_timeout = "0.5ms";', ["drain_timeout"]),
    ('engine = "kqueue";', ["engine", "kqueue", '"auto", "io_uring" or "epoll"']),
    ('engine = ["epoll"];', ["engine is a list"]),
    ('pin_workers = "yes";', ["pin_workers", "true or false"]),
    ('engine = "epoll"; zero_copy = "send_zc";', ["zero_copy", "epoll"]),
    ('engine = "epoll"; sqpoll = true;', ["sqpoll", "epoll"]),
    ("max_conections = 5;", ["max_conections", "did you mean max_connections?"]),
    ("zzz = 5;", ["zzz: unknown setting", "workers, engine"]),
    ("admin_socket = false;", ["admin_socket", '"off"']),
    (f'admin_socket = "{"x" * 108}";', ["admin_socket", "107 bytes"]),
    ('user = "${MILLRACE_UNSET}";', ["user", "MILLRACE_UNSET is not set"]),
    ('user = "${oops";', ["user", "${NAME}"]),
    ('engine = "\\x1b[2J";', ["\\x1b[2J"]),
    ('@include "."', ["@include", "directory"]),
    ('@include "missing.conf"', ["missing.conf", "No such file"]),
    ('@include "/dev/zero"', ["not a regular file"]),
    ("a = " + "{ a = " * 40, ["nested"]),
])
def test_mistake_is_named_with_its_line(lab, line, expected):
    [error] = errors(lab, CLEAN + line + "\n")
    assert error.startswith("a.conf:4: ") and all(part in error for part in expected)


def test_all_mistakes_are_reported_at_once(lab):
    found = errors(lab, """listeners = {
        a = { bind = ":80"; pool = "wbe"; };
        b = { bind = "0.0.0.0:80"; pool = "web"; idle_timout = "1s"; };
        c = { pool = "web"; };
        d = "text";
        e = { bind = "0.0.0.0:90"; pool = "web"; };
      };
      pools = {
        web = { backends = ["db", ":80",
                            { address = "010.0.0.1:80"; weight = 0; },
                            "0x7f.1:90"
        ]; };
        none = { backends = []; check = true; };
      };""")
    expected = [
        (2, 'listeners.a.pool = "wbe": there is no such pool; did you mean web?'),
        (3, "listeners.b.idle_timout: unknown setting; did you mean idle_timeout?"),
        (3, "listener a already has it"),
        (4, "listeners.c.bind is missing"),
        (5, 'listeners.d = "text": write a group'),
        (9, 'pools.web.backends[0] = "db": the port is missing'),
        (9, 'pools.web.backends[1] = ":80": the host is missing'),
        (10, "without leading zeros"),
        (10, "pools.web.backends[2].weight"),
        (11, "four numbers"),
        (13, "pools.none.backends is empty"),
        (13, "pools.none.check"),
    ]
    for line, text in expected:
        assert any(error.startswith(f"a.conf:{line}: ") and text in error for error in found), text
    assert len(found) == len(expected)


def test_defaults_and_pools_in_place_equal_what_they_stand_for(lab):
    assert printed(lab, """
        listeners = {
          a = { bind = ":1"; pool = { backends = "a:1"; check = { port = 9; }; retries = 5; }; };
          b = { bind = ":2"; deny = "${MILLRACE_UNSET:-off}"; idle_timeout = "2m"; };
          c = { bind = ":3"; pool = "c"; };
        };
        pools = { c = { backends = "c:1"; check = "off"; send_proxy = "off"; }; };
        defaults = {
          listener = { deny = "10.0.0.0/8"; idle_timeout = "1m"; pool = { backends = "d:1"; }; };
          pool = { retries = 1; check = { interval = "5s"; };
                   send_proxy = "v2"; forward_tlvs = 1; };
        };""") == printed(lab, """
        listeners = {
          a = { bind = ":1"; deny = "10.0.0.0/8"; idle_timeout = "1m";
                pool = { backends = "a:1"; check = { interval = "5s"; port = 9; }; retries = 5;
                         send_proxy = "v2"; forward_tlvs = [1]; }; };
          b = { bind = ":2"; idle_timeout = "2m";
                pool = { backends = "d:1"; check = { interval = "5s"; }; retries = 1;
                         send_proxy = "v2"; forward_tlvs = [1]; }; };
          c = { bind = ":3"; pool = "c"; deny = "10.0.0.0/8"; idle_timeout = "1m"; };
        };
        pools = { c = { backends = "c:1"; retries = 1; }; };""")


def test_mistake_in_defaults_is_reported_once(lab):
    [error] = errors(lab, CLEAN + "defaults = { pool = { retries = -1; }; };")
    assert error.startswith("a.conf:4: defaults.pool.retries")


@pytest.mark.parametrize("settings, expected", [
    ('routes = ({ sni = "A.test."; pool = "web"; }, { sni = ["b", "a.test"]; refuse = true; });',
     'routes[1] cannot be told apart from a.routes[0] for "a.test"'),
    ('routes = ({ from = "10.0.0.1"; pool = "web"; }, { from = "10.0.0.1/32"; pool = "web"; });',
     "cannot be told apart"),
    ('routes = { sni = "a"; };', "either a pool or refuse"),
    ('routes = { pool = "web"; refuse = true; };', "either a pool or refuse"),
    ('routes = { pool = "wb"; };', "did you mean web?"),
    ('routes = { sni = "a*.test"; pool = "web"; };', "*.example.com"),
    ('routes = { sni = ".test"; pool = "web"; };', "*.example.com"),
    ('routes = { sni = "a.test:443"; pool = "web"; };', "without scheme or port"),
    ('routes = { pool = "web"; sni = [' + '"a",' * 1001 + "]; from = [" + '"::1",' * 1000 + "]; };",
     "1000000 combinations"),
    ('routes = { sni = ["a.test" "b.test"]; refuse = true; };', "a comma is missing"),
    ('routes = { alpn = "h2,http/1.1"; refuse = true; };', "each protocol by itself"),
    ("routes = { sni = true; refuse = true; };", "double quotes"),
    ("", "listeners.a.pool is missing"),
    ("pool = {};", "pool a.pool: backends is missing"),
    ('pool = "web"; allow = [];', "allow is empty"),
    ('pool = "web"; deny = "10.0.0.1/8";', "a host inside a network"),
    ('pool = "web"; deny_file = "missing";', "cannot read missing"),
    ('pool = "web"; socket_mode = "rw";', "octal"),
    ('pool = "web"; socket_mode = 0668;', "octal"),
    ('pool = "web"; original_destination = "redirect";', "a pool with backends"),
    ('pool = { backends = "a:1"; forward_tlvs = 234; };', 'needs send_proxy = "v2"'),
    ('pool = { backends = "a:1"; send_proxy = "v2"; forward_tlvs = 3; };', "checksum"),
    ('pool = { backends = "a:1"; source = ["client", "::1"]; };', "either"),
    ('pool = { backends = "a:1"; source = "10.0.0.1:80"; };', "without a port"),
    ('pool = { backends = "10.0.0.1:1"; source = "::1"; };', "family"),
    ('pool = { backends = "unix:a.sock"; };', "unix:/absolute/path"),
], ids=lambda value: value[:40])
def test_mistake_in_a_listener(lab, settings, expected):
    [error] = errors(lab, POOLS + f'listeners = {{ a = {{ bind = ":1"; {settings} }}; }};')
    assert error.startswith("a.conf:2: ") and expected in error


@pytest.mark.parametrize("settings, expected", [
    ('balance = "random";', '"two_choices", "source_hash"'),
    ('fallback = "wbe";', 'pools.web.fallback = "wbe": there is no such pool; did you mean web?'),
    ('fallback = "web";', "leads back to it"),
    ('on_down = "drain";', 'or "keep" or "cut"'),
    ('check = { path = "/"; };', 'check.path needs type = "http"'),
    ('check = { ca_file = "a.conf"; };', "check.ca_file needs tls = true"),
    ('check = { tls = true; ca_file = "none"; };', "cannot read check.ca_file"),
    ('check = { tls = true; ca_file = "a.conf"; };', "holds no certificate"),
    ('check = { type = "http"; path = "ready"; };', "begin with /"),
    ('check = { type = "http"; host = "a\\r\\nb"; };', "write one word"),
    ('check = { type = "http"; status = "2xx"; };', "codes from 100 to 599"),
    ('check = { type = "http"; method = "HEAD"; expect = "a"; };', "needs a body"),
    ('check = { type = "postgres"; };', "check.user is missing"),
    ('check = { type = "http"; role = "primary"; };', 'type = "postgres", "mysql" or "redis"'),
    ('send_proxy = "v1"; send_tlvs = true;', 'send_tlvs needs send_proxy = "v2"'),
    ('check = { type = "redis"; user = "a"; };', "needs password"),
    ('check = { type = "redis"; password_file = "a.conf"; };', "on its one line"),
    ('check = { type = "send_expect"; };', "check.steps is missing"),
    ('check = { type = "send_expect"; steps = ({}); };', "an empty step"),
    ('check = { type = "send_expect"; steps = { send = "a\\x00"; }; };', "use send_hex"),
    # Whatever the mistake, a secret is not shown.
    ('check = { type = "send_expect"; steps = { send_hex = "hunter2"; }; };', "hexadecimal"),
    ('check = { type = "send_expect"; steps = "hunter2"; };', "write a group"),
    ('check = { type = "redis"; password = hunter2; };', "may hold a secret"),
    ('check = { type = "redis"; password = "hunter2${"; };', "write a variable as"),
    ('check = { type = "redis"; pasword = "hunter2"; };', "did you mean password?"),
])
def test_mistake_in_a_pool(lab, settings, expected):
    [error] = errors(lab, LISTENERS + f'pools = {{ web = {{ backends = "a:1"; {settings} }}; }};')
    assert error.startswith("a.conf:2: ") and expected in error and "hunter2" not in error


def test_print_masks_secrets_and_keeps_what_is_switched_off(lab):
    text = printed(lab, LISTENERS + """
        defaults = { pool = { backends = "srv:_a._tcp.test"; fallback = "spare";
                              check = { password = "hunter2"; }; }; };
        pools = { web = { check = { type = "redis"; }; eject = "off"; on_down = "0s"; };
                  spare = { check = { type = "send_expect"; steps = { send = "hunter2"; }; }; };
                  };""")
    assert "hunter2" not in text and text.count('"********"') == 2
    assert 'eject = "off";' in text and 'on_remove = "cut";' in text and printed(lab, text) == text


def test_mistakes_in_a_file_of_prefixes(lab):
    lab.write("bad.txt", "# one\r\n10.0.0.0/8\r\n10.0.0.300 and more\r\n\r\n::1/64\x1b\n"
              "10.0.0.0 255.0.0.0\n10.0.0.1,10.0.0.9\n10.0.0.2;10.0.0.3\n10.0.0.4;fine")
    found = errors(lab, CLEAN.replace("bind", 'deny_file = "bad.txt"; bind'))
    assert [error.split(": ")[:2] for error in found] == [
        ["bad.txt:3", '"10.0.0.300"'], ["bad.txt:5", '"::1/64\\x1b"'], ["bad.txt:6", '"10.0.0.0"'],
        ["bad.txt:7", '"10.0.0.1"'], ["bad.txt:8", '"10.0.0.2"']]


def test_empty_and_cut_off_files(lab):
    assert [error.split()[1] for error in errors(lab, "")] == ["listeners"]
    assert "ends too early" in errors(lab, CLEAN.rstrip("}; \n") + "\n")[0]
    assert "UTF-8" in errors(lab, CLEAN.encode("utf-16"))[0]


def test_includes_are_relative_to_the_file_that_has_them(lab):
    lab.write("parts/listeners.conf", "\ufeff" + LISTENERS + '@include "pools.conf"')
    lab.write("parts/pools.conf", POOLS + "# the end")
    main = 'workers = 2;\n@include "parts/listeners.conf"\n'
    assert printed(lab, main, cwd="/") == printed(lab, CLEAN)

    lab.write("parts/pools.conf", POOLS + "oops = 1;")
    assert [error.split()[0] for error in errors(lab, main + "\nalso = 1;")] == [
        "parts/pools.conf:2:", "a.conf:4:"]
    lab.write("parts/pools.conf", POOLS + "/* open")
    assert errors(lab, main + "/* closed */")[0].startswith("parts/pools.conf:2: unclosed comment")
    assert "include itself" in errors(lab, '@include "a.conf"\n')[0]


def test_listeners_and_pools_come_from_every_file_that_matches(lab):
    main = lab.write("odd [x]/a.conf", CLEAN + '@include "*.d/*.conf"\n@include "none-*.conf"\n')
    (main.parent / "conf.d/folder.conf").mkdir(parents=True)
    for name in [".hidden.conf", "a.conf~"]:
        lab.write(f"odd [x]/conf.d/{name}", "nonsense")
    names = [f"n{number:03}" for number in range(100)]
    for port, name in enumerate(names, 1):
        part = (LISTENERS + POOLS).replace("web", name).replace("8080", str(port))
        lab.write(f"odd [x]/conf.d/{name}.conf", part)
    text = lab.run("check", "--print", "-c", main).stdout
    assert re.findall(r"^  (\S+) = {", text, re.MULTILINE) == ["web", *names] * 2

    main = CLEAN + '@include "conf.d/*"\nlast = 1;'
    assert "cannot list the folder: No such file" in errors(lab, main)[0]
    lab.write("conf.d/b.conf", "\n" + POOLS + "listeners = 5;")
    assert [error.split(";")[0] for error in errors(lab, main)] == [
        'conf.d/b.conf:3: listeners = "5": write a group, as in { name = value',
        "conf.d/b.conf:2: pools.web is set twice, also in a.conf",
        "a.conf:5: last: unknown setting"]
    for unfinished in ["pools = {", "pools =", "pools = ["]:
        lab.write("conf.d/b.conf", unfinished)
        assert errors(lab, main)[0].startswith("conf.d/b.conf:1: this file's brackets do not pair")
    lab.write("conf.d/b.conf", "pools = {};\npools = {};")
    assert re.match("conf.d/b.conf:2: a name is set twice.*: pools = ", errors(lab, main)[0])


def test_quantities_print_as_they_load(lab):
    cases = [('max_age = "1m30s"', '"90s"'), ('max_age = "1h 0.5m"', '"3630s"'),
             ('bandwidth = "1MiB/s"', '"1MiB/s"'), ('bandwidth = "1.5 kB/s"', '"12kbit/s"'),
             ('max_age = "364d1ms"', '"31449600001ms"'),
             ('bandwidth = "8mbit/s"', '"1MB/s"'), ('per_client = { rate = "10/m"; }', '"10/m"'),
             ('per_client = { rate = "3 / 10s"; }', '"3/10s"'),
             ('per_client = { rate = "7/s"; }', "7")]
    text = printed(lab, POOLS + "listeners = {%s};" % "".join(
        f'a{port} = {{ bind = ":{port}"; pool = "web"; {setting}; }};'
        for port, (setting, _) in enumerate(cases, 1)))
    found = re.findall(r' (?:max_age|bandwidth|rate) = (?!"off")(.*);', text)
    assert found == [value for _, value in cases] and printed(lab, text) == text


def test_refusals_name_the_cause_and_the_remedy(lab):
    def pool(settings):
        return f'bind = "unix:@{len(settings)}"; pool = {{ {settings} }};'
    cases = [
        ("bind = 80;", 'only a port; write host:port, or to listen on all addresses a colon'),
        ('bind = "fe80::1%lo";', "in brackets, before its port"),
        ('bind = ":90-80";', "begins with the lower one"),
        ('bind = ":*";', "only a backend's port may be *"),
        ('bind = [":100-200", ":200-300"];', 'already has it, as ":100-200"'),
        ('allow = "fe80::1%lo";', "leave out the zone"),
        ('allow = ["10.0.0.1-10.0.0.9"];', "a range is not a network; list the networks"),
        ('allow = "10.0.0.1, 10.0.0.2";', "for several write a list"),
        ("max_connections = 10,000;", '"10,000": a number has no separators'),
        ('bandwidth = "1Mb/s";', "in bytes (kB/s"),
        ('bandwidth = "1M/s";', "or in bits (kbit/s"),
        ('bandwidth = "1000B/s";', 'from "1KiB/s"'),
        ('per_client = { rate = "10/week"; };', 'as in "10/m"'),
        ("per_client = { burst = 5; };", "burst needs a rate"),
        ('pool = { backends = "a:1,b:1"; };', "for several write a list"),
        ('pool = { backends = "a:1-2"; };', "write host:*"),
        ('pool = { backends = "a:*"; check = {}; };', "no port to check; set check.port"),
        (pool('backends = "a:*";'), "a backend whose port is * needs a TCP address"),
        ("maxconn = 1;", "did you mean max_connections?"),
        ("listen = 1;", "did you mean bind?"),
        ("timeout = 1;", "did you mean idle_timeout or preread_timeout?"),
        ("server = 1;", "did you mean pool?"),
        ("backends = 1;", "did you mean pool.backends?"),
        ("workers = 1;", "did you mean workers at the top level?"),
        ("max_foo = 1;", "here you can set bind, "),
        ('pool = { backends = "a:1"; server = 1; };', "did you mean backends?"),
        ('pool = { backends = "a:1"; inter = 1; };', "did you mean check.interval?"),
        ('pool = { backends = "a:1"; timeout-client = 1; };', "mean listeners.NAME.idle_timeout?"),
    ]
    lines = [f"a{port} = {{ {settings}" + f'bind = ":{port}";' * ("bind =" not in settings)
             + 'pool = "web";' * ("pool =" not in settings) + "};\n"
             for port, (settings, _) in enumerate(cases, 1)]
    found = errors(lab, "listeners = {" + "".join(lines) + "};" + POOLS)
    for line, (_, expected) in enumerate(cases, 1):
        [error] = [error for error in found if error.startswith(f"a.conf:{line}: ")]
        assert expected in error
    for setting, expected in [('access_log = "journal";', '"syslog" (also for the journal)'),
                              ('status_listen = ":1-2";', "write one port")]:
        assert expected in errors(lab, CLEAN + setting)[0]


def test_failover_without_a_check_gets_a_warning(lab):
    content = CLEAN.replace("backends", 'balance = "failover"; backends')
    result = lab.run("check", "-c", lab.write("a.conf", content))
    assert result.returncode == 0 and 'pool web has balance = "failover" and no' in result.stderr
    printed(lab, content.replace("backends", "check = {}; backends"))


def test_size_limits(lab):
    limit = 16 << 20
    assert printed(lab, CLEAN + "#" * (limit - len(CLEAN))) == printed(lab, CLEAN)
    assert "16 MiB" in errors(lab, CLEAN + "#" * (limit + 1 - len(CLEAN)))[0]
    assert "16 MiB" in lab.run("check", "-c", "/dev/zero").stderr
    lab.write("big.conf", "#" * (9 << 20))
    assert "16 MiB" in errors(lab, CLEAN + '@include "big.conf"\n' * 2)[0]
    assert "20000 members" in errors(lab, "".join(f"a{n} = 1;" for n in range(500000)))[0]


def test_thousands_of_pools_keep_their_order_lines_and_unique_names(lab):
    def with_pools(names, ending=";"):
        return LISTENERS + "pools = {\n" + "".join(
            f'{name} = {{ backends = "a:1"; }}{ending}\n' for name in names) + "};"
    names = [f"pool-{n}" for n in range(5000)] + ["web"]
    for ending in [";", ",", ""]:
        text = printed(lab, with_pools(names, ending))
        assert re.findall(r"^  (\S+) = {", text, re.MULTILINE) == ["web", *names]
    assert errors(lab, with_pools(names + ["pool-7"])) == [
        "a.conf:5004: pools.pool-7 is set twice; remove one"]
    assert len(errors(lab, CLEAN + "".join(f"a{n} = 1;" for n in range(200)))) > 50


def test_unreadable_file(lab):
    for path, cause in [(lab.folder, "directory"), (lab.folder / "none", "No such file")]:
        result = lab.run("-c", path)
        assert result.returncode == 1 and f"{path}: " in result.stderr and cause in result.stderr


def test_examples_load(lab):
    examples = [path.read_text() for path in ROOT.glob("config/*.conf")]
    examples += re.findall(r"```libconfig\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    examples += [example for page in ROOT.glob("docs/*.md") for example in
                 re.findall(r"```libconfig\n(.*?)```", page.read_text(), re.DOTALL)]
    lab.write("blocked.txt", (ROOT / "config/blocked.txt").read_text())
    tls_example_files(lab)
    authority = certificate(lab, "ca", "DNS:a")
    assert len(examples) >= 3
    for example in examples:
        example = example.replace("/etc/kubernetes/pki/ca.crt", str(authority))
        text = printed(lab, example, env={**os.environ, "REDIS_PASSWORD": "x",
                                          "POSTGRES_PASSWORD": "x", "MYSQL_CHECK_PASSWORD": "x"})
        assert printed(lab, text) == text


def test_generated_pages_are_current(lab):
    generator = lab.binary.with_name("reference")
    pages = output_of(generator).decode().split()
    assert "docs/settings.md" in pages
    for page in pages:
        assert (ROOT / page).read_bytes() == output_of(generator, page), "run make docs"


def listeners(count):
    return "listeners = {" + "".join(f'a{port} = {{ bind = ":{port + 1}"; pool = "web"; }};'
                                     for port in range(count)) + "};"


@pytest.mark.parametrize("content, message", [
    (LISTENERS.replace("web = {", "w" * 129 + " = {") + POOLS, "a name may have 128 bytes at most"),
    (CLEAN.replace('"127.0.0.1:81"', '{ address = "a:1"; name = "%s"; }' % ("n" * 129)),
     "name may have 128 bytes at most"),
    (CLEAN.replace("backends", 'check = { type = "http"; host = "%s"; }; backends' % ("h" * 261)),
     "check.host may have 260 bytes at most"),
    (CLEAN + 'status_listen = "127.0.0.1:8080";', "listener web already has it"),
    (CLEAN + "a = " + "[" * 33, "lists are nested more than 32 deep"),
    (CLEAN.replace(":8080", ":1-4097"), "counting each port of a range"),
    (listeners(4097) + POOLS, "more than 4096 addresses to bind"),
    (LISTENERS + "pools = { web = {}; %s };" % "".join(f"p{n} = {{}};" for n in range(100))
     + "defaults = { pool = { backends = [%s]; }; };" % ('"a:1",' * 1000),
     "more than 100000 backends"),
], ids=lambda value: value[:30])
def test_limits(lab, content, message):
    [error] = errors(lab, content)
    assert message in error


def test_a_doubled_dollar_is_a_plain_one(lab):
    text = printed(lab, CLEAN.replace("backends", 'check = { type = "http"; path = "/$${a}$b"; }; '
                                                  "backends"))
    assert 'path = "/$${a}$b";' in text and printed(lab, text) == text
