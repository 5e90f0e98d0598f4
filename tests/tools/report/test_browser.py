"""Pages in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import fastml
from tests.tools.report.pages import numbered_topics, texts_and_labels

QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
SCRIPT = "</title><script>document.title = 'ran'</script>"
AWKWARD = {
    SCRIPT: ["<script>alert(1)</script>", "<img src=x onerror=alert(1)>", "</mark>&amp;"],
    '" onclick="alert(1)' + "x" * 300: ["y" * 300, "\u202eevil"],
    "שירות לקוחות (דחוף)": ["שלום", "فاتورة"],
    "这是一个很长的类别名称" * 5: ["这部电影很好看" * 20],
}
# Whatever sticks out of its card, outside a box that scrolls, or is too small to read.
FAULTS = """() => [...document.querySelectorAll('main :is(th, td, p, li, dd, blockquote, bdi, text)')].filter(part => {
    const box = part.getBoundingClientRect(), card = part.closest('section, figure').getBoundingClientRect();
    const sticksOut = box.left < card.left || box.right > card.right;
    const isCramped = part.matches('td') && part.scrollWidth > part.clientWidth + 1;
    return box.width && (sticksOut && !part.closest('.scroll') || isCramped || part.textContent && box.height < 9);
}).slice(0, 3).map(part => part.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("There is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET.split(), "--disable-sync"])


@pytest.fixture
def visit(browser, tmp_path):
    """Open a report. It must ask for nothing else, and Chromium must have nothing to say."""
    tab, path, events = browser.new_page(), tmp_path / "page.html", []
    for kind in "console", "pageerror":
        tab.on(kind, lambda event: events.append(str(event)))
    tab.on("request", lambda request: events.append(request.url))

    def visit(model, X, y, **options):
        fastml.write_report(model, X, y, path, **options)
        tab.goto(path.as_uri())
        return tab

    yield visit
    tab.close()
    assert events == [path.as_uri()]


def assert_fits(tab):
    for width in 1280, 340:
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate(FAULTS) == []


def test_two_classes_in_light_and_dark(visit):
    rows = texts_and_labels(300, 0, numbered_topics(2))
    tab = visit(fastml.TextClassifier().fit(*rows), *rows)
    assert_fits(tab)
    assert [part.is_visible() for part in tab.locator("section, figure").all()] == [True] * 8
    for scheme in "light", "dark":
        tab.emulate_media(color_scheme=scheme)
        ink, paper = tab.evaluate(
            "['color', 'backgroundColor'].map(key => +getComputedStyle(document.body)[key].match(/\\d+/)[0])"
        )
        assert (paper - ink if scheme == "light" else ink - paper) > 180


def test_700_classes_start_short_and_unfold(visit, of_700_classes):
    tab = visit(of_700_classes, *texts_and_labels(2000, 1, numbered_topics(700)))
    assert tab.evaluate("document.documentElement.scrollHeight") < 7000
    last = tab.locator("#classes tr").last
    assert not last.is_visible()
    tab.click("#classes summary")
    assert last.is_visible()
    assert_fits(tab)


def test_users_text_stays_text_and_fits(visit):
    texts, labels = texts_and_labels(200, 0, AWKWARD, noise=0.4)
    columns = {"<i>body": texts, "<u>kind": [label[:30] for label in labels[::-1]]}
    tab = visit(fastml.TextClassifier(category="<u>kind").fit(columns, labels), columns, labels, title=SCRIPT)
    assert tab.title() == tab.inner_text("h1") == SCRIPT
    assert tab.locator("script, img, u, [onclick], [onerror]").count() == 0
    assert SCRIPT in tab.inner_text("#classes")
    quoted = tab.inner_text("#mistakes")
    assert [text for text in ["<i>body", *AWKWARD[SCRIPT], "\\u202eevil"] if text not in quoted] == []
    assert_fits(tab)


def test_the_policy_stops_a_script_that_got_in(browser, classifier, tmp_path):
    fastml.write_report(classifier, ["rain"], ["sky"], path := tmp_path / "page.html")
    path.write_text(path.read_text("utf-8").replace("<main>", f"<main>{SCRIPT}"), "utf-8")
    tab = browser.new_page()
    tab.goto(path.as_uri())
    assert (tab.locator("script").count(), tab.title()) == (1, "TextClassifier")
