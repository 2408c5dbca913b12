"""A listener's bandwidth. Durations are bounded from below only, which no load can disturb."""
import time

import pytest

from harness import (PATIENCE, eventually, in_background, payload, read_exactly, read_to_end,
                     round_trip, send_and_finish)
from tls_peers import Site

pytestmark = pytest.mark.every_engine


@pytest.mark.parametrize("mode", ["plain", "both"])
def test_each_direction_of_each_session_is_held_to_it(lab, mode):
    def carry(sender, receiver):
        began = time.monotonic()
        in_background(send_and_finish, sender, data)
        assert read_to_end(receiver) == (data, "fin")
        return time.monotonic() - began

    site, backend, data = Site(lab), lab.backend(), payload(600000)
    limit = 'bandwidth = "1MB/s";'
    proxy = lab.start([backend],
                      **({"listener": limit} if mode == "plain" else site.settings(mode, limit)))
    sessions = [lab.session(proxy, backend) if mode == "plain" else site.session(proxy, backend,
                                                                                 mode)
                for _ in range(2)]
    flows = [in_background(carry, *flow) for ends in sessions for flow in [ends, ends[::-1]]]
    assert min(flow.result(PATIENCE) for flow in flows) > 0.47  # less one read, and one saved up
    assert sum(proxy.endings().values()) == 2


def test_a_reload_sets_and_lifts_it_for_open_sessions(lab):
    proxy, client, server = lab.relay()
    round_trip(client, server)
    data = payload(1 << 20)
    assert lab.reload(proxy, [lab.main_backend], listener='bandwidth = "2KiB/s";')
    round_trip(*lab.session(proxy, lab.main_backend))  # the worker has the new config
    sending = in_background(server.sendall, data)
    began = time.monotonic()
    assert read_exactly(client, 1000) == data[:1000]
    proxy.assert_no_spin()
    passed = max(row["bytes_out"] for row in proxy.command("sessions")["sessions"])
    assert passed < 8192 + 2048 * (time.monotonic() - began)
    assert lab.reload(proxy, [lab.main_backend])
    assert read_exactly(client, len(data) - 1000) == data[1000:]
    sending.result(PATIENCE)


def test_it_lasts_through_a_takeover_that_drops_the_listener(lab):
    proxy, client, server = lab.relay(listener='bandwidth = "100kB/s";')
    round_trip(client, server)
    lab.take_over(proxy, [], body=f"""listeners = {{ other = {{ bind = "unix:{lab.folder}/other";
        pool = {{ backends = "{lab.main_backend.address}"; }}; }}; }};""")
    began = time.monotonic()
    server.sendall(bytes(40000))
    assert read_exactly(client, 40000) == bytes(40000) and time.monotonic() - began > 0.25


def test_a_pause_is_not_idleness(lab):
    site, backend = Site(lab), lab.backend()
    proxy = lab.start([backend], **site.settings("terminate",
                                                 'bandwidth = "16KiB/s"; idle_timeout = "800ms";'))
    client, server = site.session(proxy, backend, "terminate")
    client.sendall(bytes(16385))  # the first record costs a second
    assert read_exactly(server, 16385) == bytes(16385)


@pytest.mark.only_fast
def test_it_keeps_sessions_off_the_fast_path(lab):
    backend = lab.backend()
    proxy = lab.start([backend])
    earlier = lab.new_session(proxy, backend)
    round_trip(*earlier)
    assert lab.reload(proxy, [backend], listener='bandwidth = "1GB/s";')
    round_trip(*lab.new_session(proxy, backend))
    eventually(lambda: round_trip(*earlier) or sum(proxy.fast_outcomes().values()) == 2, pause=0)
    assert proxy.fast_outcomes() == {"bandwidth": 2}
