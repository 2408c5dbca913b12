import os
import pathlib
import socket
import ssl
import subprocess

import pytest

from harness import ROOT, output_of
from tls_peers import Issued, Secured

IMAGE = "localhost/millrace:0.1.0"
PREPARED = pathlib.Path(os.environ.get("PREPARED", ""))


def pytest_configure():
    if socket.gethostname() != "isolated" or output_of("ip", "route", "show", "default"):
        pytest.exit("these tests run only through make test-deploy, which isolates them", 2)


def podman(*arguments, **keywords):
    return subprocess.run(["podman", *map(str, arguments)], check=True, stdout=subprocess.PIPE,
                          text=True, timeout=600, **keywords).stdout.strip()


def self_signed(folder, name):
    """The files of a new certificate for that name and of its key, which anyone may read."""
    files = folder / f"{name}.crt", folder / f"{name}.key"
    issued = Issued(name, is_authority=True)
    for path, text in zip(files, [issued.cert, issued.key]):
        path.write_bytes(text)
        path.chmod(0o644)
    return files


def connect_tls(address, name, authority, own_files=None):
    """A client that has verified the server, and takes only close_notify for an end."""
    context = ssl.create_default_context(cafile=authority)
    if own_files:
        context.load_cert_chain(*own_files)
    return Secured(socket.create_connection(address, 20), context, name).handshake()


@pytest.fixture(scope="session")
def base():
    """Debian, with the packages that a build would fetch."""
    with open("/etc/containers/containers.conf", "w") as settings:
        settings.write('[containers]\ndefault_ulimits = []\n'
                       '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
                       'runtime = "runc"\n')
    podman("import", "--quiet", PREPARED / "base.tar", "localhost/base")
    return "localhost/base"


@pytest.fixture(scope="session")
def image(base):
    podman("build", "--format=docker", "--network=host", "--layers=false",
           f"--build-arg=BASE={base}", "--tag", IMAGE, ROOT)
    return IMAGE
