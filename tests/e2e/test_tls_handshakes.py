"""Who gets which certificate, who is let in, and what is said when a handshake fails."""
import json
import socket
import ssl

import pytest

from harness import (eventually, free_port, gather, read_exactly, read_to_end, round_trip,
                     send_and_finish)
from tls_peers import Cut, Secured, Site, authority
from wire import hello, read_v2, v1

MUTUAL = 'cert_file = "site.pem"; client_ca_file = "root.pem";'


def attempt(site, port, context=None, name="a.test", **keywords):
    """The connection, if a greeting backend has been reached; or else the error's text."""
    try:
        with site.connect(port, context, name, **keywords) as client:
            client.greeting, ending = read_to_end(client)
            client.shutdown(socket.SHUT_WR)
            return client if ending == "fin" else ending
    except (OSError, Cut) as error:
        return repr(error)


def served(site, port, context=None, name="a.test"):
    """The serial number of the certificate that the client gets."""
    return int(attempt(site, port, context, name).tls.getpeercert()["serialNumber"], 16)


def trusting_any_name(site, **keywords):
    context = site.client_context(**keywords)
    context.check_hostname = False
    return context


def test_a_folder_is_chosen_from_by_name(lab):
    site = Site(lab)
    middle = authority("middle", site.root)
    exact, wild = middle.issue("www.b.test"), middle.issue("*.b.test", "b.test")
    ecdsa, rsa = site.root.issue("c.test"), site.root.issue("c.test", kind="rsa")
    stale, renewed = [site.root.issue("d.test", days=days) for days in [(-9, -1), (-1, 9)]]
    early, secret = site.root.issue("d.test", days=(5, 50)), middle.issue(common_name="e.test")
    for name, content in {
            "README": b"text", "dhparam.pem": b"-----BEGIN DH PARAMETERS-----\n", "a.db": b"\0",
            "x.pem": exact.both, "x.pem.bak": b"-----BEGIN CERTIFICATE-----",
            "1.pem.rsa": rsa.both, "2.crt": ecdsa.cert, "9.key": ecdsa.key,
            "d1.pem": stale.both, "d2.pem": renewed.both, "d3.pem": early.both,
            "live/cert.pem": wild.cert, "live/chain.pem": middle.cert,
            "live/fullchain.pem": wild.chain, "live/privkey.pem": wild.key,
            "..data/tls.crt": secret.cert, "..data/tls.key": secret.key,
            "..data/ca.crt": middle.cert + site.root.cert}.items():
        lab.write(f"certs/{name}", content)
    (lab.folder / "certs/secret").mkdir()
    for name in ["tls.crt", "tls.key", "ca.crt"]:
        (lab.folder / "certs/secret" / name).symlink_to(f"../..data/{name}")
    backend = lab.backend().greet(b"hi")
    proxy = lab.start([backend], listener='tls = { cert_dir = "certs/"; };')
    assert lab.run("check", "-c", proxy.config_path).returncode == 0
    anyone, rsa_only, old = [trusting_any_name(site, version=each) for each in ["1.3", "1.2",
                                                                                "1.2"]]
    rsa_only.set_ciphers("aRSA")
    old.set_ciphers("aRSA:aECDSA")
    for name, context, expected in [
            ("www.b.test", anyone, exact), ("WWW.B.test.", anyone, exact), ("b.test", old, wild),
            ("other.b.test", anyone, wild), ("c.test", anyone, ecdsa), ("c.test", old, ecdsa),
            ("c.test", rsa_only, rsa), ("d.test", anyone, renewed), ("e.test", anyone, secret)]:
        assert served(site, proxy.port, context, name) == expected.serial, name
    for name in ["deep.er.b.test", "", "\x1b[2J.test"]:
        assert "unrecognized" in attempt(site, proxy.port, anyone, name).lower()
    assert proxy.endings()["tls_unknown_name"] == 3
    assert 'for "deep.er.b.test", has failed: unknown name' in proxy.wait_for_log("unknown name")
    assert len(proxy.logged("unknown name")) == 1
    assert lab.reload(proxy, [backend],
                      listener='tls = { cert_dir = "certs"; cert_file = "site.pem"; };')
    assert [served(site, proxy.port, anyone, name) for name in ["", "z.test", "b.test"]] == [
        site.own.serial, site.own.serial, wild.serial]
    assert lab.reload(proxy, [backend], listener='tls = { cert_dir = "certs/secret"; };')
    assert served(site, proxy.port, anyone, "") == secret.serial


def test_files_as_people_keep_them(lab):
    site = Site(lab)
    upper = authority("upper", site.root)
    lower = authority("lower", upper)
    own, mark = lower.issue("a.test"), b"\xef\xbb\xbf"
    blocks = [own.cert, lower.cert, upper.cert, own.key]
    clean = b"".join(blocks)
    forms = [clean, b"".join(blocks[::-1]), upper.cert + own.key + own.cert + lower.cert,
             clean.replace(b"\n", b"\r\n"), clean.replace(b"\n", b"\r"), mark.join([b"", *blocks]),
             b"subject=a\n  b: c\n".join([b"", *blocks, b""]), b"".join(map(bytes.strip, blocks)),
             clean.replace(b"\n", b" \n    "), clean.replace(b"\n", b" "), clean + clean]
    routes = ", ".join(f'{{ sni = "{number}.test"; pool = "main"; '
                       f'tls = {{ cert_file = "{lab.write(f"{number}.pem", form)}"; }}; }}'
                       for number, form in enumerate(forms))
    proxy = lab.start([lab.backend().greet(b"hi")], listener=f"routes = ({routes});")
    for number in range(len(forms)):
        assert served(site, proxy.port, trusting_any_name(site), f"{number}.test") == own.serial


def test_check_names_the_file_and_the_cause(lab):
    site = Site(lab)
    other = site.root.issue("b.test")
    for name, content in {
            "own.crt": site.own.cert, "other.key": other.key, "der.crt": b"\x30\x82\0\1",
            "locked.pem": site.own.cert + other.key.replace(b"PRIVATE", b"ENCRYPTED PRIVATE"),
            "lone/a.crt": other.cert, "keyed/a.key": other.key, "empty/README": b"",
            "binary/a.pfx": b"\0", "short/a.pem": other.both[:200]}.items():
        lab.write(name, content)
    ours = 'cert_file = "site.pem";'
    cases = [
        ("", "tls has no certificate; add one"),
        ('cert_file = "none.pem";', "cannot read tls.cert_file @/none.pem: No such file"),
        ('cert_file = "der.crt";', "tls.cert_file @/der.crt: it is not PEM text; convert DER"),
        ('cert_file = "own.crt";', "tls.cert_file @/own.crt holds no private key"),
        ('cert_file = "own.crt"; key_file = "other.key";', "@/other.key has a key that does not"),
        ('cert_file = "locked.pem";', "@/locked.pem has an encrypted key"),
        (f'{ours} key_file = {json.dumps(other.key.decode())};', "key_file has PEM text; give"),
        ('cert_dir = "none";', "cannot read tls.cert_dir @/none: No such file"),
        ('cert_dir = "lone";', "@/lone/a.crt has a certificate that matches no key"),
        ('cert_dir = "keyed";', "@/keyed/a.key has a key that matches no certificate"),
        ('cert_dir = "empty";', "@/empty holds no certificate with its key"),
        ('cert_dir = "binary";', "@/binary/a.pfx: it is not PEM text"),
        ('cert_dir = "short";', "@/short/a.pem has a certificate that is damaged"),
        (f'{ours} client_ca_file = "other.key";',
         "client_ca_file @/other.key holds no certificate"),
        (f'{MUTUAL} crl_file = "root.pem";', "crl_file @/root.pem holds no revocation list"),
        (f'{ours} crl_file = "root.pem";', "tls.crl_file needs client_ca_file"),
        (f'{ours} allow_clients = "a.test";', "tls.allow_clients needs client_ca_file"),
        (f'{ours} client_ca_file = "off"; allow_clients = "a";', "allow_clients needs client_ca"),
        (f'{MUTUAL} allow_clients = "*.test";', "write each DNS name or URI whole"),
        (f'{ours} min_version = 1.1;', 'min_version = "1.1": write'),
    ]
    listeners = "".join(f'l{number} = {{ bind = ":{number + 1}"; pool = "p"; '
                        f'tls = {{ {case[0]} }}; }};\n'
                        for number, case in enumerate(cases))
    result = lab.run("check", "-c", lab.write("a.conf", f"""listeners = {{ {listeners} }};
        pools = {{ p = {{ backends = "127.0.0.1:1"; }}; }};"""))
    errors = result.stderr.replace(str(lab.folder), "@").splitlines()
    assert result.returncode == 1 and len(errors) == len(cases), errors
    for number, case in enumerate(cases):
        assert [case[1] in error for error in errors if f".conf:{number + 1}:" in error] == [True]
    assert other.key.split()[4].decode() not in result.stderr
    for listener, pool, cause in [
            ("", 'starttls = "postgres";', "starttls needs tls"),
            ('starttls = "postgres";', "tls = {};", "passes its clients' own TLS through"),
            ("", 'tls = { host = ".test"; };', "write one name or IP address"),
            ("", 'tls = { key_file = "other.key"; };', "key_file needs cert_file")]:
        path = lab.config(["127.0.0.1:1"], listener=listener, pool=pool)[0]
        assert cause in lab.run("check", "-c", path).stderr


def test_what_has_expired_fails_check_and_still_starts(lab):
    site = Site(lab)
    lab.write("site.pem", site.root.issue("a.test", days=(-9, -1)).both)
    lab.write("root.crl", site.root.crl(days=(-9, -1)))
    proxy = lab.start([lab.backend()], listener=f'tls = {{ {MUTUAL} crl_file = "root.crl"; }};')
    result = lab.run("check", "-c", proxy.config_path)
    for text in ['site.pem: the certificate for "a.test" has expired, at 20',
                 'root.crl: the revocation list of "root" has expired']:
        assert result.returncode == 1 and text in result.stderr and proxy.logged(text)
    assert "expired" in attempt(site, proxy.port)
    assert "it has sent the alert" in proxy.wait_for_log("certificate expired")


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_nobody_unverified_reaches_a_backend(lab, version):
    site = Site(lab)
    good, bad, unlisted = [authority(name, site.root) for name in ["good", "bad", "unlisted"]]
    revoked, app = good.issue("app.test"), "spiffe://test/app"
    lab.write("root.crl", site.root.crl(bad) + good.crl(revoked) + bad.crl())
    backend = lab.backend().greet(b"hi")
    proxy = lab.start([backend], access_log=str(lab.folder / "access"), listener=f"""tls = {{
        {MUTUAL} crl_file = "root.crl"; allow_clients = ["App.test", "{app}"]; }};""")
    refusals = [
        (None, "it has sent no certificate"), (authority().issue("app.test"), "is not accepted"),
        (authority("other").issue("app.test"), "unknown authority"),
        (good.issue("app.test", days=(-9, -1)), "certificate has expired"),
        (revoked, "certificate revoked"), (bad.issue("app.test"), "certificate revoked"),
        (unlisted.issue("app.test"), "crl_file has no list from its issuer"),
        *[(good.issue(*names, common_name="app.test"), "no name that is in allow_clients")
          for names in [[], ["*.test"], ["app.test.evil"], [app + "x"], [app.upper()],
                        ["app.test\0.evil"]]]]
    for identity, cause in refusals:
        assert "alert" in attempt(site, proxy.port, site.client_context(identity, version))
        proxy.wait_for_log(cause)
    assert proxy.endings() == {"tls_rejected": len(refusals)}
    assert proxy.backends()[0]["sessions_total"] == 0
    for names in [["other.test", "APP.test"], ["other.test", app]]:
        context = site.client_context(good.issue(*names), version)
        assert attempt(site, proxy.port, context).greeting == b"hi"
        proxy.endings()
    proxy.stop()
    lines = [json.loads(line) for line in (lab.folder / "access").read_text().splitlines()][-2:]
    assert [(line["tls_version"], line["tls_client"], line["tls_cipher"]) for line in lines] == [
        (f"TLSv{version}", name,
         {"1.2": "ECDHE-ECDSA-AES128-GCM-SHA256", "1.3": "TLS_AES_128_GCM_SHA256"}[version])
        for name in ["app.test", app]]


def test_a_revoked_intermediate_is_refused_though_it_is_trusted(lab):
    site = Site(lab)
    good, bad = authority("good", site.root), authority("bad", site.root)
    lab.write("trusted.pem", good.cert + bad.cert)
    lab.write("all.crl", site.root.crl(bad) + good.crl() + bad.crl())
    proxy = lab.start([lab.backend().greet(b"hi")], listener='''tls = { cert_file = "site.pem";
        client_ca_file = "trusted.pem"; crl_file = "all.crl"; };''')
    assert "alert" in attempt(site, proxy.port, site.client_context(bad.issue("me.test")))
    lab.write("trusted.pem",
              good.cert + bad.cert + site.root.cert + authority("far", authority("gone")).cert)
    assert "error" not in proxy.command("reload")
    assert "alert" in attempt(site, proxy.port, site.client_context(bad.issue("me.test")))
    assert attempt(site, proxy.port, site.client_context(good.issue("me.test"))).greeting == b"hi"


def test_routes_inherit_change_or_pass_through(lab):
    site = Site(lab)
    inner, own = site.root.issue("through.test"), site.root.issue("own.test")
    lab.write("own.pem", own.both)
    lab.write("certs/all.pem", site.root.issue("*.test").both)
    backends = {name: lab.backend().greet(name.encode()) for name in ["main", "two", "plain"]}
    backends["through"] = site.serve(site.server_context(inner),
                                     lambda peer: (send_and_finish(peer, b"in"), read_to_end(peer)))
    body = """listeners = { main = { bind = "127.0.0.1:{port}"; pool = "main";
        tls = { cert_dir = "certs"; client_ca_file = "root.pem"; allow_clients = "me.test";
                alpn = ["http/1.1", "h2"]; };
        routes = ({ sni = "through.test"; tls = "off"; pool = "through"; },
                  { sni = "own.test"; tls = { cert_file = "own.pem"; min_version = 1.3; };
                    pool = "main"; },
                  { sni = "open.test"; tls = { client_ca_file = "off"; }; pool = "main"; },
                  { sni = "same.test"; alpn = "h2"; pool = "two"; },
                  { from = "127.0.0.9"; tls = "off"; pool = "plain"; }); }; };
        pools = { %s };""" % "".join(f'{name} = {{ backends = "{backend.address}"; }};'
                                     for name, backend in backends.items())
    proxy = lab.start([], body=body)
    printed = lab.run("check", "--print", "-c", proxy.config_path).stdout
    me = site.root.issue("me.test")
    known, stranger = trusting_any_name(site, identity=me), trusting_any_name(site)
    for _ in ["as written", "as printed"]:
        assert served(site, proxy.port, stranger, "through.test") == inner.serial
        assert served(site, proxy.port, known, "own.test") == own.serial
        assert attempt(site, proxy.port, stranger, "open.test").greeting == b"main"
        for name in ["own.test", "same.test", "any.test"]:
            assert "certificate required" in attempt(site, proxy.port, stranger, name)
        assert "protocol version" in attempt(site, proxy.port, site.client_context(me, "1.2"),
                                             "own.test")
        for name, offered, expected in [("same.test", ["http/1.1", "h2"], (b"two", "h2")),
                                        ("any.test", ["h2", "http/1.1"], (b"main", "http/1.1"))]:
            client = attempt(site, proxy.port, trusting_any_name(site, identity=me, alpn=offered),
                             name)
            assert (client.greeting, client.tls.selected_alpn_protocol()) == expected
        assert "no application protocol" in attempt(site, proxy.port,
                                                    site.client_context(me, alpn=["imap"]))
        assert lab.ask(proxy.port, b"GET /\r\n") == "reset"
        with lab.connect(proxy.port, source="127.0.0.9") as plain:
            plain.sendall(b"GET /\r\n")
            assert read_exactly(plain, 5) == b"plain"
        proxy.wait_for_log("plain text to a TLS port")
        proxy.config_path.write_text(printed)
        proxy.endings()
        proxy = lab.take_over(proxy)
    assert proxy.endings()["not_tls"] == 2
    assert "PRIVATE" not in printed


@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_tickets_outlive_all_change_but_that_of_the_client_rules(lab, version):
    def listener(rules):
        return f"""tls = {{ {MUTUAL} {rules} }}; routes = (
            {{ sni = "open.test"; tls = {{ client_ca_file = "off"; }}; pool = "main"; }},
            {{ sni = "strict.test"; tls = {{ allow_clients = "boss.test"; }}; pool = "main"; }});"""

    def visit(ticket=None, name="a.test", client=None):
        return attempt(site, proxy.port, client or context, name,
                       session=ticket and ticket.tls.session)

    site, backend = Site(lab), lab.backend().greet(b"hi")
    me = site.root.issue("me.test")
    context = trusting_any_name(site, identity=me, version=version)
    proxy = lab.start([backend], listener=listener(""), workers=2)
    last = first = visit()
    assert not first.tls.session_reused
    for _ in range(16):
        last = visit(last)
        assert last.tls.session_reused
    assert all(proxy.per_worker("sessions_total"))
    lab.write("site.pem", site.root.issue("a.test").both)
    assert lab.reload(proxy, [backend], listener=listener(""), workers=2)
    assert visit(first).tls.session_reused
    proxy.endings()
    proxy = lab.take_over(proxy)
    assert visit(first).tls.session_reused
    assert "alert" in visit(visit(), "strict.test")
    stranger = trusting_any_name(site, version=version)
    assert "alert" in visit(visit(None, "open.test", stranger), "a.test", stranger)
    lab.write("root.crl", site.root.crl(me))
    for rules in ['allow_clients = "boss.test";', 'crl_file = "root.crl";']:
        assert lab.reload(proxy, [backend], listener=listener(""), workers=2)
        ticket = visit()
        assert lab.reload(proxy, [backend], listener=listener(rules), workers=2)
        assert "alert" in visit(ticket)


def test_a_ticket_ends_with_the_certificate_behind_it(lab):
    site = Site(lab)
    proxy = lab.start([lab.backend().greet(b"hi")], listener=f"tls = {{ {MUTUAL} }};")
    context = site.client_context(site.root.issue("me.test", days=(-1, 2 / 86400)))
    visits = [attempt(site, proxy.port, context)]

    def is_refused():
        visits.append(attempt(site, proxy.port, context, session=visits[-1].tls.session))
        return isinstance(visits[-1], str)
    eventually(is_refused, pause=0.05)
    assert "expired" in visits[-1] and visits[1].tls.session_reused


def test_a_reload_in_the_middle_of_a_handshake_applies_its_rules(lab):
    site, backend = Site(lab), lab.backend().greet(b"hi")
    proxy = lab.start([backend], listener=f"tls = {{ {MUTUAL} }};")
    stays, goes = [
        Secured(lab.connect(proxy.port), site.client_context(site.root.issue(name)), "a.test")
        .handshake(sends_last=False) for name in ["stays.test", "goes.test"]]
    assert lab.reload(proxy, [backend],
                      listener=f'tls = {{ {MUTUAL} allow_clients = "stays.test"; }};')
    stays.flush()
    goes.flush()
    assert (read_to_end(stays), read_to_end(goes)) == ((b"hi", "fin"), (b"", "reset"))
    assert proxy.backends()[0]["sessions_total"] == 1


@pytest.mark.parametrize("setting", ['cert_dir = "certs";',
                                     'cert_file = "certs/tls.crt"; key_file = "certs/tls.key";'])
def test_renewal_keeps_sessions_and_waits_for_the_key(lab, setting):
    site, backend = Site(lab), lab.backend()
    renewed = site.root.issue("a.test")
    lab.write("certs/tls.crt", site.own.cert)
    lab.write("certs/tls.key", site.own.key)
    proxy = lab.start([backend], listener=f"tls = {{ {setting} }};", watch_config=True, workers=2)
    ends = site.session(proxy, backend, "terminate")
    backend.greet(b"hi")
    lab.write("certs/tls.crt", renewed.cert)
    proxy.wait_for_log("the reload failed")
    assert served(site, proxy.port) == site.own.serial
    lab.write("certs/tls.key", renewed.key)
    proxy.wait_for_log("reloaded")
    eventually(lambda: served(site, proxy.port) == renewed.serial)
    gather(proxy, 1, 1)
    round_trip(*ends)
    if "cert_dir" in setting:
        lab.write("certs/new/any.pem", site.root.issue("new.test").both)
        eventually(lambda: not isinstance(attempt(site, proxy.port, name="new.test"), str))


def test_proxy_headers_before_the_handshake_on_both_sides(lab):
    site, backend = Site(lab), lab.backend()
    proxy = lab.start([backend], pool='send_proxy = "v2"; send_tlvs = true; '
                      'tls = { ca_file = "root.pem"; alpn = ["http/1.1", "h2"]; };',
                      listener='require_proxy_from = "127.0.0.1"; '
                      f'tls = {{ {MUTUAL} alpn = "h2"; }};')
    peer = lab.connect(proxy.port)
    peer.sendall(v1("192.0.2.7"))
    me = site.root.issue("spiffe://test/app", common_name="app")
    client = Secured(peer, site.client_context(me, alpn=["h2"]), "a.test").handshake()
    peer = lab.keep(backend.accept())
    header = read_v2(peer)
    server = Secured(peer, site.server_context(alpn=["http/1.1", "h2"])).handshake()
    round_trip(client, server)
    assert server.tls.selected_alpn_protocol() == "h2"
    tlvs = dict(header[-1])
    assert (header[0][0], tlvs[1], tlvs[2]) == ("192.0.2.7", b"h2", b"a.test")
    assert tlvs[0x20] == (b"\7\0\0\0\0" b"\x21\0\7TLSv1.3" b"\x22\0\3app"
                          b"\x23\0\x16TLS_AES_128_GCM_SHA256")


def test_backends_are_verified_before_they_get_a_byte(lab):
    def answering(identity, **keywords):
        def talk(peer):
            heard.append((identity, read_to_end(peer), peer.tls.session_reused))
            send_and_finish(peer, b"answer")
        return site.serve(site.server_context(identity, **keywords), talk)

    site, heard = Site(lab), []
    stranger = authority("other").issue("127.0.0.1")
    cases = [(answering(stranger), "unknown authority"),
             (answering(site.root.issue("b.test")), "IP address mismatch"),
             (answering(site.root.issue("127.0.0.1", days=(-9, -1))), "certificate has expired"),
             (answering(site.own, version="1.2"), "protocol version"),
             (lab.backend().serve(lambda peer: peer.recv(999) and peer.sendall(b"HTTP/1.1 400")),
              "does that port speak TLS?"),
             (lab.backend().serve(lambda peer: peer.recv(999)), "closed the connection")]
    strict = 'tls = { ca_file = "root.pem"; min_version = "1.3"; };'
    ports = [free_port() for _ in cases]
    proxy = lab.start([], body="listeners = { %s };" % "".join(
        f'l{port} = {{ bind = "127.0.0.1:{port}"; pool = {{ backends = "{backend.address}"; '
        f'retries = 0; {strict} }}; }};' for port, (backend, _) in zip(ports, cases)))
    for port, (backend, cause) in zip(ports, cases):
        assert lab.ask(port, b"secret") == "reset"
        assert cause in proxy.wait_for_log(f"TLS with backend {backend.address} ")
    assert proxy.endings() == {"backend_tls_failed": len(cases)} and not heard

    good, silent = answering(site.own), lab.backend()
    everyone = [backend for backend, _ in cases] + [silent, good]
    assert lab.reload(proxy, everyone, pool=strict + 'retries = 7; balance = "first"; '
                      'connect_timeout = "500ms"; eject = "off";')
    assert lab.ask(proxy.port, b"secret") == "answer"
    assert lab.ask(proxy.port, b"again") == "answer"
    assert heard == [(site.own, (b"secret", "fin"), False), (site.own, (b"again", "fin"), True)]
    for backend, settings, expected in [
            (cases[0][0], "verify = false;", "answer"), (good, "", "reset"),
            (cases[1][0], 'ca_file = "root.pem"; host = "B.test";', "answer"),
            (f"localhost:{good.port}", 'ca_file = "root.pem";', "reset"),
            (f"localhost:{answering(site.root.issue('localhost')).port}", 'ca_file = "root.pem";',
             "answer")]:
        assert lab.reload(proxy, [backend], pool=f"retries = 0; tls = {{ {settings} }};",
                          dns_family="ipv4")
        assert lab.ask(proxy.port, b"x") == expected, settings


def test_a_check_inherits_the_pools_tls_on_the_backends_own_port(lab):
    site, names = Site(lab), []
    lab.write("me.pem", site.root.issue("me.test").both)
    demanding = site.server_context(site.root.issue("b.test"))
    demanding.verify_mode = ssl.CERT_REQUIRED
    demanding.sni_callback = lambda tls, name, context: names.append(name)
    secure = site.serve(demanding, lambda peer: (send_and_finish(peer, b"up"), read_to_end(peer)))
    plain = lab.backend().greet(b"up")
    backends = [secure, f'{{ address = "{secure.address}"; check_port = {plain.port}; }}', plain]
    pool = """tls = { ca_file = "root.pem"; host = "b.test"; %s };
        check = { type = "send_expect"; steps = { expect = "up"; }; interval = "20ms";
                  timeout = "15s"; rise = 1; fall = 1; %s };"""
    proxy = lab.start(backends, pool=pool % ('cert_file = "me.pem";', ""))
    proxy.wait_for_states("up", "up", "down")
    assert lab.ask(proxy.port, b"") == "up" and set(names) == {"b.test"}
    assert lab.reload(proxy, backends, pool=pool % ("", ""))
    proxy.wait_for_states("down", "up", "down")
    assert lab.ask(proxy.port, b"") == "reset"
    assert lab.reload(proxy, backends[1:], pool=pool % ("", "tls = false;"))
    proxy.wait_for_states("up", "up")


def test_a_handshake_has_a_deadline(lab):
    site = Site(lab)
    proxy = lab.start([lab.backend()], listener=site.LISTENER + 'preread_timeout = "300ms";')
    silent, partial = lab.connect(proxy.port), lab.connect(proxy.port)
    partial.sendall(hello("a.test")[:20])
    halfway = Secured(lab.connect(proxy.port), site.client_context(), "a.test").handshake(False)
    assert [read_to_end(peer)[1] for peer in [silent, partial, halfway.peer]] == ["reset"] * 3
    assert proxy.endings() == {"preread_timeout": 3}
    assert proxy.backends()[0]["sessions_total"] == 0


@pytest.mark.only_fast
def test_tls_stays_off_the_fast_path(lab):
    site, backend = Site(lab), lab.backend()
    for mode in ["terminate", "originate"]:
        proxy = lab.start([backend], **site.settings(mode))
        ends = site.session(proxy, backend, mode)
        for _ in range(40):
            round_trip(*ends)
        assert proxy.fast_outcomes() == {"tls": 1}
        lab.take_over(proxy, lingers=True)
        round_trip(*ends)
