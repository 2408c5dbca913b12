"""The package and its unit, on a Debian with a running systemd; and builds from a fresh copy."""
import contextlib
import json
import os
import socket
import subprocess

import pytest

from conftest import PREPARED, connect_tls, podman, self_signed
from harness import ROOT, Backend, Streams, eventually, output_of, round_trip
from servers import serving


@pytest.fixture(scope="module")
def host(base):
    container = podman("run", "--detach", "--privileged", "--systemd=always", "--network=host",
                       "--cgroupns=private", base, "/lib/systemd/systemd")

    def shell(command, check=True):
        result = subprocess.run(["podman", "exec", container, "sh", "-ec", command], text=True,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=600)
        assert not check or result.returncode == 0, result.stdout
        return result.stdout.strip() if check else result.returncode
    try:
        files = [name
                 for name in output_of("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT)
                 .decode().split() if (ROOT / name).exists()]
        subprocess.run(["podman", "exec", "--interactive", container, "sh", "-c",
                        "mkdir /src && tar -C /src -x"], check=True,
                       input=output_of("tar", "-c", *files, cwd=ROOT))
        yield shell
    finally:
        podman("rm", "--force", "--time=0", container)


@pytest.fixture(scope="module")
def service(host):
    host("""cd /src; make -s -j2 deb CFLAGS=-O0; make -s install PREFIX=/opt/m; mv build/*.deb /root
            mv build /root/build; dpkg -i /root/*.deb; systemctl enable --now millrace""")
    yield host
    print(host("journalctl -u millrace --no-pager"))


def status(host):
    return json.loads(host("millrace ctl status --json"))


def test_package_and_make_install_work_outside_the_checkout(service):
    assert "ok: listeners 1" in service("cd /; /opt/m/bin/millrace check -c /etc/millrace/*.conf")
    assert "liburing2" in service("dpkg-query -W -f '${Depends}' millrace")
    assert (status(service)["engine"]["name"], status(service)["steering"]["name"]) == (
        "io_uring", "bpf")
    assert service("systemd-analyze verify millrace.service --man=no") == ""
    service("systemd-analyze security --threshold=25 millrace.service")


def test_the_drop_in_allows_the_fast_path(service):
    folder, config = "/etc/systemd/system/millrace.service.d", "/etc/millrace/millrace.conf"
    service(f"""cp {config} /root/plain.conf; mkdir {folder}
        echo 'defaults = {{ listener = {{ fast_path = "auto"; }}; }};' >>{config}
        systemctl restart millrace""")
    assert "CAP_NET_ADMIN" in status(service)["fast_path"]["why"]
    service(f"""ln -s /usr/lib/millrace/fast-path.conf {folder}
        systemctl daemon-reload; systemctl restart millrace""")
    with contextlib.closing(Backend(port=8081)) as backend, socket.create_connection(
            ("127.0.0.1", 8080), 20) as client, backend.accept() as server:
        for _ in range(20):
            round_trip(client, server)
        eventually(lambda: round_trip(client, server) or status(service)["fast_bytes"])
    service(f"""cp /root/plain.conf {config}; rm -r {folder}
        systemctl daemon-reload; systemctl restart millrace; : >/var/log/millrace/access.log""")


def test_a_takeover_returns_while_the_old_process_stays_for_tls(service, tmp_path):
    config, files = "/etc/millrace/millrace.conf", self_signed(tmp_path, "a.test")
    service(f"""echo '{"".join(path.read_text() for path in files)}' >/etc/millrace/site.pem
        cp {config} /root/plain.conf
        sed -i 's/pool =/tls = {{ cert_file = "site.pem"; }}; &/' {config}
        systemctl reload millrace""")
    first = status(service)["pid"]
    with contextlib.closing(Backend(port=8081)) as backend, connect_tls(
            ("127.0.0.1", 8080), "a.test", files[0]) as client, backend.accept() as server:
        round_trip(client, server)
        service("touch /run/millrace/takeover; systemctl reload millrace")
        round_trip(client, server)
        main_process = int(service("systemctl show --value -p MainPID millrace"))
        assert status(service)["pid"] == main_process != first
    eventually(lambda: service(f"test -e /proc/{first}/exe", check=False) != 0)
    assert status(service)["pid"] == main_process
    service(f"""cp /root/plain.conf {config}; systemctl restart millrace
        : >/var/log/millrace/access.log""")


def test_reload_upgrade_and_rotation_keep_sessions(service):
    def main_process():
        return int(service("systemctl show --value -p MainPID millrace"))
    with contextlib.closing(Backend(port=8081)) as backend, socket.create_connection(
            ("127.0.0.1", 8080), 20) as client, backend.accept() as server:
        streams, first = Streams([(client, server)], sizes=[3000]), main_process()
        service("sed -i s/127.0.0.1:8080/127.0.0.1:80/ /etc/millrace/*.conf")
        service("systemctl reload millrace")
        assert (status(service)["reloads"], main_process()) == (1, first)
        service("echo 'workers = 1;' >>/etc/millrace/millrace.conf")
        assert service("systemctl reload millrace", check=False) != 0
        service("touch /run/millrace/takeover; systemctl reload millrace")
        assert len(status(service)["workers"]) == 1
        service("dpkg -i /root/*.deb")
        assert status(service)["takeovers"] == 2
        assert status(service)["pid"] == main_process() != first

        service("echo mistake >>/etc/millrace/millrace.conf; touch /run/millrace/takeover")
        assert service("systemctl reload millrace", check=False) != 0
        service("sed -i /mistake/d /etc/millrace/millrace.conf; systemctl reload millrace")
        fed = service("systemctl show -p WatchdogTimestampMonotonic millrace")
        eventually(lambda: service("systemctl show -p WatchdogTimestampMonotonic millrace") != fed)
        streams.finish()
        assert service("systemctl show --value -p ActiveState -p NRestarts millrace").split() == [
            "0", "active"]

        eventually(lambda: service("cat /var/log/millrace/access.log"))
        service("logrotate --force /etc/logrotate.d/millrace")
        eventually(lambda: service("test -e /var/log/millrace/access.log", check=False) == 0)
        with socket.create_connection(("127.0.0.1", 80), 20) as client, backend.accept() as server:
            round_trip(client, server)
        eventually(lambda: service("cat /var/log/millrace/access.log"))
    service("dpkg -r millrace")
    assert service("systemctl is-active millrace", check=False) != 0


def test_it_cross_compiles_for_arm64(tmp_path):
    root = PREPARED / "arm64"
    output_of("make", "-s", "-j2", "-C", ROOT, f"BUILD={tmp_path}", "CFLAGS=-O0 -Werror",
              f"CC=clang --target=aarch64-linux-gnu --sysroot={root}",
              "LDFLAGS=-static -fuse-ld=lld",
              env={**os.environ, "PKG_CONFIG_SYSROOT_DIR": root, "PKG_CONFIG_LIBDIR":
                   f"{root}/usr/lib/aarch64-linux-gnu/pkgconfig:{root}/usr/share/pkgconfig"})
    # The emulator has neither seccomp nor rings.
    (tmp_path / "a.conf").write_text("""sandbox = false; engine = "epoll"; steering = "hash";
        listeners = { a = { bind = "127.0.0.1:7000"; pool = { backends = "127.0.0.1:7001"; }; };
        };""")
    with contextlib.closing(Backend(port=7001)) as backend, serving(
            " ready: ", "qemu-aarch64-static", tmp_path / "millrace", "-c", tmp_path / "a.conf"):
        with socket.create_connection(("127.0.0.1", 7000),
                                      20) as client, backend.accept() as server:
            round_trip(client, server)
