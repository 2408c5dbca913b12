import contextlib
import functools
import os
import pathlib
import resource
import shutil
import subprocess
import tempfile

import pytest

pytest.register_assert_rewrite("harness", "scarcity")
import harness  # noqa: E402
from scarcity import Cgroup, distance  # noqa: E402

BUILDS = ["plain", "sanitized"]
ENGINES = ["io_uring", "epoll"]
PATHS = [(engine, path) for engine in ENGINES for path in ["auto", "splice", "send_zc", "off"]
         if (engine, path) != ("epoll", "send_zc")]
# The kernel does the work, so one build for each engine is enough.
FAST_CASES = [(build, {"engine": engine, "fast_path": True})
              for build, engine in zip(BUILDS, ENGINES)]


def pytest_addoption(parser):
    parser.addoption("--build", default="build", help="the folder that make built into")
    parser.addoption("--fail-on-skip", action="store_true", help="for CI, which must run it all")
    parser.addoption("--soak-seconds", type=float, default=5)


def pytest_configure(config):
    config.addinivalue_line("markers", "every_engine: run on io_uring and on epoll")
    config.addinivalue_line("markers", "every_path: each engine with each zero_copy, and sqpoll")
    config.addinivalue_line("markers", "also_fast: and with the fast path, on each engine")
    config.addinivalue_line("markers", "only_fast: with the fast path alone, on each engine")
    config.addinivalue_line("markers", "never_fast: an exception to also_fast or only_fast")
    config.addinivalue_line("markers", "plain_build: sanitizers would change the result")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    for name in ["XDG_RUNTIME_DIR", "MILLRACE_LISTEN", "MILLRACE_BACKENDS", "MILLRACE_FAST_PATH"]:
        os.environ.pop(name, None)


def name_case(build, settings):
    words = [name if value is True else value for name, value in settings.items()]
    return "-".join([build, *words])


def pytest_generate_tests(metafunc):
    if "lab" not in metafunc.fixturenames:
        return
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    variants = [{}]
    if "every_path" in marks:
        variants = [{"engine": engine, "zero_copy": path} for engine, path in PATHS]
        variants.append({"engine": "io_uring", "zero_copy": "auto", "sqpoll": True})
    elif "every_engine" in marks:
        variants = [{"engine": engine} for engine in ENGINES]
    builds = ["plain"] if "plain_build" in marks else BUILDS
    cases = [(build, settings) for build in builds for settings in variants]
    if marks & {"also_fast", "only_fast"} and "never_fast" not in marks:
        cases = cases * ("only_fast" not in marks) + [
            case for case in FAST_CASES if case[0] in builds]
    metafunc.parametrize("lab", cases, indirect=True,
                         ids=[name_case(*case) for case in cases])


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.skipped and item.config.getoption("--fail-on-skip"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which --fail-on-skip forbids: {report.longrepr}"


@functools.cache
def rings_allowed():
    """Asks the kernel and not the binary, so that a broken engine fails instead of skipping."""
    io_uring_setup, single_issuer_and_defer_taskrun = 425, 3 << 12
    parameters = (harness.ctypes.c_uint32 * 30)(0, 0, single_issuer_and_defer_taskrun)
    ring = harness.libc.syscall(io_uring_setup, 2, parameters)
    return ring >= 0 and os.close(ring) is None


@functools.cache
def hide_admin_folder():
    """Root's default admin socket is in /run/millrace. So this process gets a /run of its own, with
    links to all else that is in the machine's. False if it may not."""
    new_mounts = 0x20000
    if harness.libc.unshare(new_mounts) != 0:
        return False
    subprocess.run(["sh", "-ec", """
        mount --make-rprivate /; mount -t tmpfs -o mode=755 run /mnt; cd /mnt; mkdir .host
        mount --rbind /run .host
        find .host -mindepth 1 -maxdepth 1 ! -name millrace -exec ln -s {} . ';'
        mount -n --move /mnt /run"""], check=True)
    return True


@pytest.fixture
def private_run(lab):
    if not hide_admin_folder():
        pytest.skip("needs root, for a mount namespace")


@pytest.fixture
def lab(request):
    build, settings = request.param
    if settings.get("engine") == "io_uring" and not rings_allowed():
        pytest.skip("needs io_uring")
    if settings.get("fast_path"):
        if not harness.KERNEL_HAS_TCX:
            pytest.skip("needs Linux 6.6")
        request.getfixturevalue("private_network")
    if hide_admin_folder():
        shutil.rmtree("/run/millrace", ignore_errors=True)
    folder = pathlib.Path(request.config.getoption("--build")).resolve()
    binary = folder / ("millrace" if build == "plain" else "sanitized/millrace")
    # Short enough for a socket's path, and open to the tests that switch user.
    with tempfile.TemporaryDirectory(prefix="millrace-") as scratch:
        os.chmod(scratch, 0o777)
        with contextlib.closing(harness.Lab(binary, pathlib.Path(scratch), settings)) as lab:
            yield lab


@pytest.fixture
def rings():
    if not rings_allowed():
        pytest.skip("needs io_uring")


@pytest.fixture
def cgroup():
    """Gives a command prefix that runs in a new cgroup, with that limit on "cpu" or "memory"."""
    def make(controller, limit):
        try:
            return made.enter_context(contextlib.closing(Cgroup(controller, limit, "test")))
        except OSError:
            pytest.skip("needs a writable cgroup hierarchy")
    harness.require_root()
    with contextlib.ExitStack() as made:
        yield make


@pytest.fixture
def far(private_network, request):
    """Gives a function that lays a path with that round trip. Name it before `lab`, so that the
    path outlasts the sessions."""
    program = pathlib.Path(request.config.getoption("--build"), "delay")
    with contextlib.ExitStack() as laid:
        yield lambda milliseconds: laid.enter_context(distance(program, milliseconds))


@pytest.fixture
def private_network():
    """Moves the test, and so what it starts, into a network namespace of its own."""
    with open("/proc/thread-self/ns/net") as original:
        if harness.libc.unshare(harness.NEW_NETWORK) != 0:
            pytest.skip("needs root, for a network namespace")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert harness.libc.setns(original.fileno(), harness.NEW_NETWORK) == 0
