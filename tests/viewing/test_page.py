"""`raghelm view`, in a browser and through its server."""

import json
import re
import signal
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import requests

from tests.support.viewing import CASES, MARKUP, parse_page

pytestmark = pytest.mark.slow
FILL_STORAGE_SCRIPT = """
for (let index = 0, size = 1 << 22; size; index++) {
  try { localStorage[index] = "x".repeat(size); } catch { size >>= 1; }
}
"""


@contextmanager
def serve_page(project, *args):
    """Run `raghelm view`, and yield its URL and a list that gets its remaining output when it stops."""
    process, outputs = project.spawn_cli("view", "--no-browser", *args), []
    try:
        yield process.stdout.readline().split()[-1], outputs
    finally:
        process.send_signal(signal.SIGINT)
        outputs += process.communicate(timeout=60)
    assert (process.returncode, outputs[1]) == (0, "")


@contextmanager
def open_page(browser, url, width=1280):
    page, errors = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: request.url.startswith(url) or errors.append(request.url))
    page.goto(url)
    yield page
    assert errors == []
    page.close()


def press_keys(page, keys):
    for key in keys.split():
        page.keyboard.press(key)
    assert page.evaluate(
        "[...document.querySelectorAll('html, #detail, #marking')].every(e => e.scrollWidth <= e.clientWidth)"
    )


def get_texts(page, selector):
    return page.locator(f"{selector} >> visible=true").all_inner_texts()


def write_page(project, *args):
    result = project.run_cli("view", "--out", "page.html", *args)
    assert result.exit_code == 0, result.output
    return result, *parse_page((project.path / "page.html").read_text())


def review_by_keyboard(page):
    assert get_texts(page, ".query") == ["How long do I have to ask for a refund?"]
    assert (get_texts(page, ".answer del"), get_texts(page, ".answer ins")) == (
        ["30", "delivery"],
        ["14", "purchase"],
    )
    assert get_texts(page, "mark") == ["Refunds are accepted within 30 days of delivery"] * 2
    assert "Because." in page.get_by_label("The judge's reasons").inner_text()
    press_keys(page, "r n e Control+a")
    page.keyboard.type("14 days")
    press_keys(page, "Escape j")

    assert get_texts(page, ".query") == ["When will it arrive?"]
    assert get_texts(page, ".message p") == ["Where is order 17?", "It left the warehouse today."]
    assert get_texts(page, ".code") == ['track_order {"order":17}'] * 2
    press_keys(page, "w f")
    page.keyboard.type("The carrier is late")
    press_keys(page, "Escape t")
    assert get_texts(page, ".query") == ["Where is order 17?"]

    press_keys(page, "4 /")
    page.keyboard.type("CAFE etage")
    assert get_texts(page, "#cases .title") == ["Y a-t-il un café ?"]
    press_keys(page, "Enter w c")
    page.keyboard.type("It closed in June.")
    press_keys(page, "Escape / Backspace Tab Tab ArrowDown")
    assert get_texts(page, "#cases .title") == ["How long do I have to ask for a refund?"]
    press_keys(page, "ArrowUp Tab ArrowDown")
    assert 0 < len(get_texts(page, "#cases .title")) < 5
    press_keys(page, "ArrowUp Escape 3")

    assert get_texts(page, ".selected .answer") == ["We never close."]
    press_keys(page, "p")
    assert get_texts(page, ".selected .answer") == ["We open 9 to 5."]


@pytest.mark.parametrize("width", [390, 1280])
def test_offline_review_survives_reload_and_imports(reviewed_project, open_browser, width):
    project = reviewed_project
    write_page(project)
    with open_browser() as browser, open_page(browser, (project.path / "page.html").as_uri(), width) as page:
        review_by_keyboard(page)
        page.reload()
        assert get_texts(page, ".query") == ["When are you open?"]
        assert page.text_content("#save-status") == "3 marked, saved"
        with page.expect_download() as download:
            press_keys(page, "d")
        download.value.save_as(project.path / "marks.json")

    result = project.run_cli("labels", "import", "marks.json")
    assert result.exit_code == 0, result.output
    assert (project.path / "cases.yaml").read_text() == CASES.lstrip().replace(
        "30 days  #", '"14 days"  #'
    ).replace("[shipping]", "[shipping]\n  known_failure: The carrier is late")
    assert 'café · marked wrong, but the case passed: "It closed in June."' in result.stdout
    labels = (project.path / ".raghelm/labels/correctness.jsonl").read_text().splitlines()
    assert {
        row["id"]: (row["label"], row["expected_answer"], row["sampling"]) for row in map(json.loads, labels)
    } == {
        "refund": (True, ["14 days"], "manual"),
        "order": (False, ["Friday"], "manual"),
        "café": (False, ["Oui"], "manual"),
    }


def test_served_page_shows_markup_as_text_and_saves_a_blind_sample(reviewed_project, open_browser):
    project = reviewed_project
    with (
        serve_page(project) as (url, outputs),
        open_browser() as browser,
        open_page(browser, url) as page,
        open_page(browser, url) as second_tab,
    ):
        press_keys(page, "2 j j")
        assert get_texts(page, ".query") == ["<b>Is this bold?</b>"]
        assert (
            page.locator(".selected .answer").evaluate("e => e.textContent.toWellFormed()")
            == f"{MARKUP} \ufffd"
        )
        assert page.evaluate("[window.injected ?? null, document.images.length]") == [None, 0]

        page.get_by_role("button", name="Random sample").click()
        for _ in range(5):
            assert (len(get_texts(page, ".answer")), get_texts(page, ".scores, .cause, .worse")) == (1, [])
            assert "Because." not in page.inner_text("main")
            press_keys(page, "r y j")
        page.get_by_text("5 marked, saved").wait_for()
        press_keys(second_tab, "f Escape")
        second_tab.get_by_text("1 marked, saved").wait_for()
        page.reload()
        assert page.inner_text("#sample-progress").startswith("5 of 5 done")

    result = project.run_cli(*re.search("with: raghelm (.*)", outputs[0])[1].split())
    assert "known_failure: true" in (project.path / "cases.yaml").read_text()
    commands = re.findall("5 of 5 are from a random sample, and count in `raghelm (.*)`", result.stdout)
    reports = [json.loads(project.run_cli(*command.split(), "--json").stdout) for command in commands]
    assert [(report["metric"], report["n"]) for report in reports] == [
        ("correctness", 5),
        ("faithfulness", 5),
    ]


def test_server_answers_only_its_secret_url_and_origin(reviewed_project):
    update = {"raghelm_marks": 1, "config_path": None, "review_id": "a", "saved_at": "2027-01-01T00:00:00Z"}
    with serve_page(reviewed_project) as (url, _), requests.Session() as session:
        session.trust_env, origin = False, f"http://{urlsplit(url).netloc}"
        rejected_responses = [
            session.get(origin),
            session.get(url[:-1]),
            session.get(url, headers={"Host": "rebound.example"}),
            session.post(url, json=update),
            session.post(url, json=update, headers={"Origin": "http://other.example"}),
            session.post(origin, json=update, headers={"Origin": origin}),
        ]
        assert {(response.status_code, response.text) for response in rejected_responses} == {(403, "")}
        assert session.post(url, data="{", headers={"Origin": origin}).status_code == 400
        assert not (reviewed_project.path / ".raghelm/labels").exists()
        assert "14 days of purchase" in session.get(url).text
        busy_port = reviewed_project.run_cli("view", "--port", urlsplit(url).port)
        assert (busy_port.exit_code, "cannot listen on port" in busy_port.stderr) == (2, True)


def test_page_omits_text_that_is_edited_or_absent(reviewed_project):
    for log_path in reviewed_project.path.glob(".raghelm/private/*/text.jsonl"):
        if "Monday" in (log := log_path.read_text()):
            log_path.write_text(log.replace("14 days of purchase", "tampered"))
        else:
            log_path.unlink()
    result, _, cases = write_page(reviewed_project)
    assert "tampered" not in json.dumps(cases)
    assert [trial.get("is_mismatched") for run in cases[0]["runs"] for trial in run["trials"]] == [
        None,
        None,
        True,
        True,
    ]
    assert re.search("Baseline: .* not on this machine.*\nThis run: some saved text differs", result.stderr)


def test_selection_of_failures_has_no_random_sample(reviewed_project):
    assert sorted(case["sample_rank"] for case in write_page(reviewed_project)[2]) == list(range(5))
    reviewed_project.run_suite("--failed")
    assert {case["sample_rank"] for case in write_page(reviewed_project)[2]} == {None}


def test_experiment_lists_every_worse_case_with_each_variant(project, open_browser):
    project.write_default_files(130).write_config(
        {"python": "app:answer", "concurrency": 1},
        variants={name: {"env": {"STEP": step}} for name, step in (("all", 1), ("half", 2), ("few", 10))},
    )
    app = """
        import os
        def answer(query):
            return "no" if int(query[1:]) % int(os.environ["STEP"]) else "a" + query[1:]
    """
    project.write_file("app.py", app)
    bundles = re.search("raghelm view (.*)", project.run_cli("experiment").stderr)[1].split()
    assert write_page(project, *bundles)[1]["counts"]["worse"] == 117
    with open_browser() as browser, open_page(browser, (project.path / "page.html").as_uri()) as page:
        assert (get_texts(page, ".card h3"), get_texts(page, ".answer")) == (
            ["all", "half", "few"],
            ["a1", "no", "no"],
        )
        page.get_by_role("button", name="Later cases").click()
        press_keys(page, "k a")
        assert (page.inner_text("#position"), get_texts(page, ".selected h3")) == ("100 of 117", ["all"])


def test_truncated_page_says_so_and_keeps_marks_without_storage(project, open_browser):
    project.write_default_files(60).run_suite()
    write_page(project)
    path = project.path / "page.html"
    path.write_text(path.read_text()[:-500])
    with open_browser() as browser, open_page(browser, path.as_uri()) as page:
        assert page.get_by_role("alert").inner_text().startswith("Only 50 cases loaded")
        page.evaluate(FILL_STORAGE_SCRIPT)
        press_keys(page, "w")
        assert page.inner_text("#save-status").startswith("Cannot save")
        with page.expect_download() as download:
            press_keys(page, "d")
        assert [
            mark["verdict"] for mark in json.loads(download.value.path().read_text())["marks"].values()
        ] == ["wrong"]
