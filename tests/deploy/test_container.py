"""The image, under podman."""
import contextlib
import json
import socket
import ssl
import subprocess

import pytest
import yaml

from conftest import PREPARED, connect_tls, podman, self_signed
from harness import ROOT, Backend, eventually, free_port, output_of, read_to_end

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
PROFILE = f"--security-opt=seccomp={ROOT}/deploy/seccomp/millrace.json"


@contextlib.contextmanager
def running(*arguments):
    """Gives its id and its first log line, and expects a clean exit."""
    container = podman("run", "--detach", "--network=host", "--read-only", "--cap-drop=all",
                       "--read-only-tmpfs=false", "--security-opt=no-new-privileges", *arguments)
    try:
        yield container, eventually(lambda: podman("logs", container, stderr=subprocess.STDOUT))
        podman("stop", container)
        assert podman("inspect", "--format={{.State.ExitCode}}", container) == "0"
    finally:
        podman("rm", "--force", "--volumes", container)


def fetch(port):
    with socket.create_connection(("127.0.0.1", port), 10) as client:
        return read_to_end(client)[0]


def test_image_is_small_and_not_root(image):
    [facts] = json.loads(podman("image", "inspect", image))
    print(f"image: {facts['Size'] / 1e6:.1f} MB")
    assert facts["Size"] < 10e6 and facts["Config"]["User"] == "65532:65532"


@pytest.mark.parametrize("options, expected", [
    ([], ["engine epoll", "millrace profile", "steering hash"]),
    ([PROFILE], ["engine io_uring,", "steering hash"]),
    ([PROFILE, "--cap-add=BPF"], ["engine io_uring,", "steering bpf,"]),
], ids=["default", "our-profile", "bpf"])
def test_it_serves_from_the_environment_alone(image, options, expected):
    port = free_port()
    with contextlib.closing(Backend().greet(b"hi")) as backend, running(
            *options, f"--env=MILLRACE_LISTEN=:{port}",
            f"--env=MILLRACE_BACKENDS=localhost:{backend.port}", image) as (container, log):
        assert all(words in log for words in expected), log
        assert fetch(port) == b"hi"
        podman("healthcheck", "run", container)
        assert "serving" in podman("exec", container, "/usr/bin/millrace", "ctl", "status")


@pytest.mark.parametrize("runtime", ["crun", "runc", PREPARED / "runc/bin/runc"],
                         ids=["crun", "runc", "recent-runc"])
@pytest.mark.parametrize("options", [[], ["--security-opt=no-new-privileges"]],
                         ids=["early", "late"])
def test_runtimes_make_no_call_that_the_profile_lacks(image, runtime, options, tmp_path):
    """Without no-new-privileges, a runtime loads the filter earlier and does more under it. A
    missing call kills here, since one version may do without what another needs, as runc 1.4 does
    without the openat2 of 1.3.3."""
    profile = json.loads((ROOT / "deploy/seccomp/millrace.json").read_text())
    (tmp_path / "strict.json").write_text(json.dumps(
        {"defaultAction": "SCMP_ACT_KILL_PROCESS", "syscalls": profile["syscalls"]}))
    assert profile == json.loads(podman(
        f"--runtime={runtime}", "run", "--rm", "--network=host", "--no-healthcheck", *options,
        f"--security-opt=seccomp={tmp_path}/strict.json", image, "profile"))


def test_static_binary_has_its_authorities(image, tmp_path):
    (tmp_path / "a.conf").write_text("""listeners = { a = { bind = ":1024";
        pool = { backends = "127.0.0.1:1"; check = { tls = true; }; }; }; };""")
    with running(f"--volume={tmp_path}/a.conf:/a.conf:ro", image, "-c", "/a.conf") as (container,
                                                                                       log):
        assert " ready: " in log
        copied = output_of("podman", "cp", f"{container}:{BUNDLE}", "-")
        assert copied.count(b"BEGIN CERTIFICATE") > 50


@pytest.mark.parametrize("is_trusted", [True, False], ids=["own-bundle", "the-images-bundle"])
def test_static_binary_terminates_tls_and_verifies_by_the_systems_authorities(image, is_trusted,
                                                                              tmp_path):
    def greet(peer):
        with context.wrap_socket(peer, server_side=True) as secured:
            secured.sendall(b"hi")
            secured.unwrap()
    port, front, back = free_port(), *(self_signed(tmp_path, name) for name in ["front", "back"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*back)
    tmp_path.chmod(0o755)
    with contextlib.closing(Backend().serve(greet)) as backend:
        (tmp_path / "a.conf").write_text(f"""listeners = {{ a = {{ bind = "127.0.0.1:{port}";
            tls = {{ cert_file = "front.crt"; key_file = "front.key"; }};
            pool = {{ backends = "{backend.address}"; retries = 0; tls = {{ host = "back"; }}; }};
            }}; }};""")
        with running(f"--volume={tmp_path}:/etc/millrace:ro",
                     *[PROFILE, f"--volume={back[0]}:{BUNDLE}:ro"] * is_trusted, image,
                     "-c", "/etc/millrace/a.conf") as (container, _), connect_tls(
                         ("127.0.0.1", port), "front", front[0]) as client:
            if is_trusted:
                assert read_to_end(client) == (b"hi", "fin")
            else:
                with pytest.raises(ConnectionResetError):
                    client.recv(1)
                eventually(lambda: "unknown authority" in podman("logs", container,
                                                                 stderr=subprocess.STDOUT))


def test_compose_example_is_valid_and_its_sidecar_runs(image):
    """Compose checks the file, and podman then runs what it describes."""
    folder = ROOT / "deploy/container"
    service = yaml.safe_load(output_of("docker-compose", "config",
                                       cwd=folder))["services"]["millrace"]
    with contextlib.closing(Backend("127.0.2.11", 5432).greet(b"db")), running(
            *[f"--env={name}={value.replace('192.0.2.', '127.0.2.')}"
              for name, value in service["environment"].items()],
            *[f"--security-opt={option.replace('=..', f'={folder}/..').removesuffix(':true')}"
              for option in service["security_opt"]],
            f"--memory={service['mem_limit']}", image) as (_, log):
        assert "engine io_uring," in log and fetch(5432) == b"db"
