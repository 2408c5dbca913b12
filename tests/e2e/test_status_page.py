"""The status page in Chromium, as an operator sees it on a desktop and on a phone."""
import re
import time

import pytest

from harness import Checked, eventually, free_port, stopped
from servers import dated_certificate, status_page
from test_status_port import DAY, troubled

pytestmark = pytest.mark.plain_build

DESKTOP, PHONE = (1280, 800), (390, 700)
# The lowest contrast of any text with its background, as WCAG 2 defines it.
LOWEST_CONTRAST = r"""(() => {
  const luminance = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((part) => part / 255)
    .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
    .reduce((sum, part, index) => sum + part * [0.2126, 0.7152, 0.0722][index], 0.05);
  const behind = (node) => (getComputedStyle(node).backgroundColor === "rgba(0, 0, 0, 0)"
    ? behind(node.parentNode) : getComputedStyle(node).backgroundColor);
  return Math.min(...[...document.querySelectorAll("body *")].map((node) =>
    luminance(getComputedStyle(node).color) / luminance(behind(node)))
    .map((ratio) => Math.max(ratio, 1 / ratio)));
})()"""
# Keeps the line below the headline as it was when the headline last changed.
WATCH_HEADLINE = """new MutationObserver(() => (window.firstDetail = detail.textContent))
  .observe(document.querySelector("h1"), { characterData: true, subtree: true })"""


def assert_legible(page):
    for size, scheme in [(PHONE, "dark"), (DESKTOP, "light")]:
        page.emulate(*size, scheme)
        assert page.evaluate(LOWEST_CONTRAST) >= 4.5, scheme
        assert page.evaluate("document.documentElement.scrollWidth") <= size[0]


def wait_for_headline(page, headline, detail=""):
    page.wait_for("header", f"^{headline}.*{detail}")
    assert headline in page.evaluate("document.title")


def type_filter(page, text):
    page.evaluate("document.querySelector('input').select()")
    page.call("Input.insertText", text=text)


def first_column(page, section):
    return page.text(f"#{section} td:first-child").split()


def test_a_failing_backend_and_hostile_text(lab):
    proxy = troubled(lab)
    with status_page(lab, proxy) as page:
        wait_for_headline(page, "Needs attention", "backend main/<img src=x.*: down, for \\d+ s")
        assert 'got "<script>document.title=2' in page.text("#problems")
        assert "degraded 1 of 2 serving" in page.text("#pools")
        assert re.search(r"down \d+ s .* \d+ s ago: ", page.text("#backends tr"))
        assert page.evaluate("document.querySelectorAll('img, main script').length") == 0
        assert_legible(page)
    assert not re.search(r"https?://|src=\"", proxy.get("/")[1])


def test_the_headline_shows_each_trouble_and_its_end(lab):
    backend = lab.checked("a")
    proxy = lab.start_watched([backend], pool=Checked.CHECK, max_connections=1)
    with status_page(lab, proxy) as page:
        wait_for_headline(page, "Serving")
        assert_legible(page)
        backend.is_up = False
        wait_for_headline(page, "Clients are failing", r"pool main: no usable backend, for \d+ s")
        assert "1 down" in page.text("#problems") and "main down" in page.text("#listeners")
        assert_legible(page)
        backend.is_up = True
        proxy.wait_for_states("up")
        proxy.command("backend", "a", "drain")
        page.wait_for("#problems", "pool main no usable backend: 1 draining")
        proxy.command("backend", "a", "enable")

        clients = [lab.visit(proxy)[0], lab.connect(proxy.port)]
        wait_for_headline(page, "Clients are failing", r"max_connections is reached, for \d+ s")
        for client in clients:
            client.close()
        assert not lab.reload(proxy, [backend], pool="nonsense = 1;")
        wait_for_headline(page, "Needs attention", r"the last reload failed, for \d+ s")

        settings = {"status_listen": f"127.0.0.1:{proxy.status_port}"}
        path = dated_certificate(lab, "a.test", time.time() - 80 * DAY, time.time() + 10 * DAY)
        assert lab.reload(proxy, [backend], listener=f'tls = {{ cert_file = "{path}"; }};',
                          **settings)
        wait_for_headline(page, "Needs attention", "certificate a.test: near its end, for 4 d")
        assert f"EC {path}" in page.text("#certificates")

        assert lab.reload(proxy, [lab.dead_backend()], pool="retries = 0;", **settings)
        wait_for_headline(page, "Serving")
        assert lab.fetch(proxy.port) == (b"", "reset")
        wait_for_headline(page, "Clients are failing")
        page.wait_for("#problems", "1 failing; a connect failed: Connection refused.*"
                                   "clients failed with connect_failed: 1")


def test_fallbacks_refusals_and_full_listeners(lab):
    backend, dead = lab.checked("a"), lab.checked("b", is_up=False)
    closed, narrow = free_port(), free_port()
    proxy = lab.start_watched([], body=f"""listeners = {{
        main = {{ bind = "127.0.0.1:{{port}}"; pool = "first"; }};
        closed = {{ bind = "127.0.0.1:{closed}"; pool = "second"; deny = "127.0.0.0/8"; }};
        narrow = {{ bind = "127.0.0.1:{narrow}"; pool = "second"; max_connections = 1; }}; }};
        pools = {{ first = {{ backends = ({dead.address}); fallback = "second"; {Checked.CHECK} }};
                   second = {{ backends = ({backend.address}); fallback = "third"; }};
                   third = {{ backends = ({dead.address}); {Checked.CHECK} }}; }};""")
    with status_page(lab, proxy) as page:
        wait_for_headline(page, "Needs attention", "no usable backend, so pool second serves")
        page.wait_for("#problems", "pool third no usable backend, but no client is sent to it")
        assert lab.connect(narrow).recv(1) == b"a"
        for port in [narrow] + [closed] * 5:
            assert lab.fetch(port) == (b"", "reset")
        page.wait_for("#problems", "listener closed nearly all clients are refused: denied")
        page.wait_for("#problems", "listener narrow clients failed with listener_full")
        wait_for_headline(page, "Clients are failing", "listener narrow")
        assert "narrow full" in page.text("#listeners")


def test_a_hang_and_a_stop_are_shown_within_three_seconds(lab):
    proxy = lab.start_watched([lab.backend()])
    with status_page(lab, proxy) as page:
        page.emulate(*PHONE)
        page.wait_for("#plots", r"busiest \d+%")
        assert len(set(page.text(".axis span").split())) == 3
        assert page.evaluate("scrollTo(0, 9999), scrollY") > 100
        page.evaluate(WATCH_HEADLINE)
        with stopped(proxy):
            wait_for_headline(page, "No answer", "hangs")
            assert re.match("Figures are [0-3] s old", page.evaluate("firstDetail"))
            assert page.evaluate("document.querySelector('header').getBoundingClientRect().y") == 0
            assert "busiest –" in page.text("#plots")
        wait_for_headline(page, "Serving")
        page.wait_for("#plots", r"busiest \d+%")
        gaps, pieces = page.evaluate("""[".gap", "path.first"].map((path) =>
            document.querySelector(path).getAttribute("d").split("M").length - 1)""")
        assert gaps >= 1 and pieces >= 2
        proxy.stop()
        wait_for_headline(page, "No answer", "stopped")
        assert re.match("Figures are [0-3] s old", page.evaluate("firstDetail"))


def test_hundreds_of_pools_on_a_phone(lab):
    busy, spare = lab.checked("a"), lab.checked("b", backup=True)
    idle = lab.checked("c")
    pools = "".join(f"idle{index} = {{ backends = ({idle.address}); }};" for index in range(300))
    proxy = lab.start_watched([], body=f"""
        listeners = {{ edge = {{ bind = "127.0.0.1:{{port}}"; pool = "web"; routes = (
            {{ from = "192.0.2.1"; pool = "idle7"; }}, {{ from = "192.0.2.2"; refuse = true; }},
            {{ from = "192.0.2.3"; pool = "idle8"; }}, {{ from = "192.0.2.4"; pool = "idle7"; }}
        ); }}; }};
        pools = {{ {pools} web = {{ backends = ({busy.address}, {spare.address}); }}; }};""")
    proxy.command("backend", "web/a", "weight", 5)
    with status_page(lab, proxy) as page:
        page.emulate(*PHONE)
        page.wait_for("#listeners", "idle7, idle8, web")
        page.evaluate("""document.querySelector("#pools .scroller").scrollLeft = 150;
                         scrollTo(0, 900)""")
        lab.names(proxy, 20)
        page.wait_for("#pools tbody tr", r"^web up 1 of 2 serving, 1 standby 0 [1-9]")
        assert re.match(r"web/a up .* 5 set by ctl .*\nweb/b standby \(backup\)",
                        page.text("#backends tbody tr"))
        place = "[document.querySelector('#pools .scroller').scrollLeft, scrollY]"
        assert page.evaluate(place) == [150, 900]

        page.evaluate("getSelection().selectAllChildren(document.querySelector('#pools tbody tr'))")
        selected = page.evaluate("`${getSelection()}`")
        lab.names(proxy, 3)
        page.wait_for("#listeners", " 23 ")
        assert page.evaluate("`${getSelection()}`") == selected and "web" in selected
        assert page.evaluate(place) == [150, 900] and page.evaluate("!held.hidden")
        page.evaluate("document.querySelector('#pools .more').click()")
        assert len(first_column(page, "pools")) == 100 and page.evaluate("held.hidden")

        for text, backends, listeners in [
                ("  Web / b ", ["web/b"], ["edge"]), ("standby", ["web/b"], ["edge"]),
                ("web  up", ["web/a"], ["edge"]), ("idle299/", ["idle299/c"], []),
                (busy.service.address, ["web/a"], ["edge"]),
                ("edge", ["web/a", "web/b", "idle7/c", "idle8/c"], ["edge"]), ("down", [], [])]:
            type_filter(page, text)
            assert first_column(page, "backends") == backends, text
            assert first_column(page, "listeners") == listeners, text
        assert page.text("main section") == "Nothing matches “down”."
        type_filter(page, "edge")
        page.evaluate("document.querySelector('#backends [data-sort=For]').click()")
        assert page.text("#backends [aria-sort]") == "For"
        page.evaluate("location.hash = 'worker%200'")
        eventually(lambda: page.text("main h2") == "Workers")
        assert page.evaluate("filter.value") == "worker 0"
