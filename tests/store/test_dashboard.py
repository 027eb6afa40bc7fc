import re

import pytest
import requests

from raghelm_action.observability import SQLiteObservabilityStore
from raghelm_action.observability.runs import RunFilter
from raghelm_action.observability.trends import compute_trends
from raghelm_action.server.chart import build_chart
from raghelm_action.workflows.store import record_bundle
from tests.support.applications import AppHarness
from tests.support.dashboard import FIND_OVERFLOW_SCRIPT, fetch_page_text, serve_dashboard
from tests.support.project import make_numbered_cases
from tests.support.run_factory import GATES, make_run

HTML_INJECTION = '../"><img src=x onerror=alert(1)>&#'
READ_TOKEN = "read-0123456789abcdef"


def test_browser_navigates_from_chart_regression_to_run_page(tmp_path, open_browser):
    path = tmp_path / "store.sqlite3"
    runs = [
        make_run(tmp_path, quality, days_ago=3 - day, mode=mode)
        for day, (quality, mode) in enumerate([(0.9, "production"), (0.3, "production"), (0.8, "production")])
    ]
    runs.append(make_run(tmp_path, days_ago=4, mode="staging"))
    gates = [GATES[0] | {"id": HTML_INJECTION, "min": 1}]
    runs.append(
        make_run(
            tmp_path,
            target=HTML_INJECTION,
            suite=HTML_INJECTION,
            release_candidate=HTML_INJECTION,
            gates=gates,
        )
    )
    with SQLiteObservabilityStore(path) as store:
        for run in runs:
            record_bundle(store, run)
    with serve_dashboard(path, read_token=READ_TOKEN) as url, open_browser() as browser:
        page = browser.new_page(http_credentials={"username": "", "password": READ_TOKEN})
        requested_urls, console_messages = [], []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto(url)
        assert page.locator(".target h2").all_inner_texts() == [HTML_INJECTION, "bot"]
        assert page.locator(".target .standing").all_inner_texts() == ["block", "ship"]
        page.get_by_role("link", name="bot", exact=True).click()
        ndcg = page.locator('[data-metric="ndcg@10"]').first
        assert "threshold ≥ 0.600" in ndcg.inner_text()
        first_y, regression_y, last_y = (dot.bounding_box()["y"] for dot in ndcg.locator("circle").all())
        assert first_y < last_y < ndcg.locator(".limit").bounding_box()["y"] < regression_y
        ndcg.locator("a.block").click()
        assert page.locator(".verdict h1").inner_text() == "Block"
        assert runs[1].manifest_sha256 in page.inner_text("main")
        page.go_back()
        page.get_by_role("link", name="staging", exact=True).click()
        assert page.locator(".runs tbody tr").count() == 1

        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(url)
        for selector in (".target h2 a", ".runs a", ".brand"):
            page.locator(selector).first.click()
            assert HTML_INJECTION in page.inner_text("main")
            assert page.locator("main img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 360
            assert page.evaluate(FIND_OVERFLOW_SCRIPT) == []
        assert console_messages == []
        page.get_by_role("link", name="API").click()
        assert "badge_eligible" in page.inner_text("main")
        page.get_by_label("target_name").first.fill("bot")
        page.get_by_role("button").first.click()
        assert runs[2].manifest.run_id in page.content()
        assert all(requested_url.startswith(url) for requested_url in requested_urls)


@pytest.mark.slow
def test_run_without_manifest_is_never_displayed_as_ship(store, store_location, tmp_path):
    scorecard = make_run(tmp_path).scorecard
    store.record_scorecard(scorecard)
    with serve_dashboard(store_location) as url:
        for path in ("/", "/target?name=bot", f"/run?id={scorecard.run_id}"):
            page = requests.get(url + path).text
            assert "manifest is missing" in page
            assert not re.search(r"\bship\b", page, re.IGNORECASE)
        for path in ("/target?name=other", "/run?id=other"):
            response = requests.get(url + path, headers={"Accept": "text/html"})
            assert (response.status_code, "<h1>Not Found" in response.text) == (404, True)


@pytest.mark.slow
def test_pagination_reaches_every_target_and_run(store_location, add_run, monkeypatch):
    monkeypatch.setattr("raghelm_action.server.dashboard._TARGETS_PER_PAGE", 2)
    monkeypatch.setattr("raghelm_action.server.dashboard._RUNS_PER_PAGE", 2)
    expected_run_ids = [add_run(days_ago=day, suite="a&b").manifest.run_id for day in range(5)]
    for target in ("bot", "cat", "dog"):
        add_run(target=target, suite="other")

    def find_across_pages(path, pattern):
        page = requests.get(url + path).text
        next_link = re.search(r'href="([^"]+)" rel="next"', page)
        return re.findall(pattern, page) + (
            find_across_pages(next_link[1].replace("&amp;", "&"), pattern) if next_link else []
        )

    with serve_dashboard(store_location) as url:
        assert find_across_pages("/", r'name=(\w+)"') == ["bot", "cat", "dog"]
        assert (
            find_across_pages("/target?name=bot&suite=a%26b", r'figure-cell"><a href="/run\?id=([\w-]+)')
            == expected_run_ids
        )


@pytest.mark.slow
def test_trend_uses_per_run_threshold_and_splits_on_definition_change(store, add_run):
    first_run = add_run(0.8, days_ago=3)
    add_run(0.8, days_ago=2, gates=[GATES[0], {"metric": "f1", "max_regression": 0.1}], baseline=first_run)
    add_run(0.9, days_ago=1, gates=[GATES[2], {"id": "goal", "metric": "f1", "min": 0.95}], method="other")
    f1 = next(trend for trend in compute_trends(store.list_runs(RunFilter(), 9)) if trend.series == "f1")
    assert [point.min_threshold for point in f1.points] == pytest.approx([0.65, 0.7, 0.95])
    assert [point.status for point in f1.points] == ["pass", "pass", "block"]
    assert f1.change is None
    f1_chart = build_chart(f1)
    assert (f1_chart.line.count("M"), f1_chart.thresholds.count("M")) == (2, 3)


def test_trend_has_no_status_when_newest_run_lacks_metric(store, add_run):
    add_run(days_ago=1)
    add_run(gates=[GATES[0]], without=["f1"])
    trends_by_series = {trend.series: trend for trend in compute_trends(store.list_runs(RunFilter(), 9))}
    assert (trends_by_series["f1"].value_text, trends_by_series["f1"].status) == ("not measured", None)
    assert [series for series, trend in trends_by_series.items() if trend.is_notable] == ["ndcg@10"]


def test_html_report_fits_mobile_and_desktop_viewports(project, open_browser):
    baseline_run = project.write_default_files().run_suite()
    project.write_app(wrong=range(6))
    report = project.run_cli(
        "report", project.run_suite("--baseline", baseline_run.bundle).bundle, "--format", "html"
    )
    with open_browser() as browser:
        page = browser.new_page()
        page.set_content(report.stdout)
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(FIND_OVERFLOW_SCRIPT) == []
            assert "suite default" in page.inner_text("main")
            assert page.inner_text("main").count("is below the minimum of 0.500") == 1


def test_every_page_fits_mobile_and_desktop_viewports(
    store_location, add_run, project, start_server, open_browser
):
    harness = AppHarness(project, start_server)
    harness.release_app()
    harness.add_prompt("Be brief.")
    harness.register_app(guardrail={"mode": "monitor"})
    gates = [gate | {"max_regression": "auto"} for gate in GATES]
    blocked_run = add_run("block", gates=gates, baseline=add_run(days_ago=1), release_candidate="v2.0.0-rc.1")
    expected_text_by_path = {
        "/": "is below the minimum",
        "/target?name=bot": "threshold ≥ 0.600",
        f"/run?id={blocked_run.manifest.run_id}": "suite golden",
        f"/cases?id={blocked_run.manifest.run_id}&list=worse": "Got worse (10)",
        "/case?name=bot&id=case-3": "exact_match fell from 1.000 to 0.000",
        "/applications": "2 versions",
        "/application?ref=docs": "prompt system v1",
        "/application?ref=docs@2": "weakened",
        "/application?ref=nothing": "Not Found",
        "/sign-in": "Admin token",
        "/docs": "badge_eligible",
    }
    access = {"read_token": READ_TOKEN, "admin_token": "admin-0123456789abcdef"}
    with serve_dashboard(store_location, **access) as url, open_browser() as browser:
        for token, pages in ((READ_TOKEN, expected_text_by_path), ("a-wrong-token", {"/": "Send the token"})):
            page = browser.new_page(http_credentials={"username": "", "password": token})
            for path, text in pages.items():
                page.goto(url + path)
                assert page.locator(".brand img").evaluate("logo => logo.naturalWidth")
                assert page.locator(".top nav").evaluate("bar => getComputedStyle(bar).display") == "flex"
                for width in (390, 1280):
                    page.set_viewport_size({"width": width, "height": 800})
                    assert text in page.inner_text("main"), path
                    assert page.evaluate("document.documentElement.scrollWidth") == width, path
                    assert page.evaluate(FIND_OVERFLOW_SCRIPT) == [], path


@pytest.mark.slow
def test_cards_and_banners_reflect_target_status_and_filters(store_location, add_run):
    add_run(target="ant")
    add_run("block", days_ago=3, suite="safety", release_candidate="v1")
    add_run("ship", days_ago=2, release_candidate="v2")
    add_run("ship", suite="safety", mode="local", source_control={"git_sha": "a" * 40, "dirty": True})
    add_run("block", days_ago=1, target="cat", suite="safety", mode="staging")
    add_run("ship", target="cat", mode="staging")
    with serve_dashboard(store_location) as url:
        cards = fetch_page_text(url, "/")
        assert cards.index("bot block block safety") < cards.index("cat block") < cards.index("ant ship")
        assert "is below the minimum" in cards
        banners = {
            "": "production block block safety",
            "&suite=&mode=": "production block",
            "&suite=golden": "production, of suite golden ship ship golden",
            "&release_candidate=v2": "production, for v2 missing suite missing suite safety",
            "&mode=local": "local local only",
            "&mode=demo": "demo no evidence",
        }
        for query, banner in banners.items():
            assert f"Standing in {banner}" in fetch_page_text(url, f"/target?name=bot{query}")
        assert "v1" not in fetch_page_text(url, "/target?name=bot&release_candidate=v2")


@pytest.mark.slow
def test_pages_show_head_commit_with_pull_request_or_dirty_suffix(store_location, add_run):
    add_run(mode="local", source_control={"git_sha": "c" * 40, "dirty": True})
    pull_request_run = add_run(
        days_ago=1, source_control={"git_sha": "a" * 40, "head_sha": "b" * 40, "dirty": False}
    )
    with serve_dashboard(store_location) as url:
        for path in ("/target?name=bot", f"/run?id={pull_request_run.manifest.run_id}"):
            assert (
                "bbbbbbb (pull request)" in fetch_page_text(url, path),
                "aaaaaaa" in fetch_page_text(url, path),
            ) == (
                True,
                False,
            )
        assert not re.search("ccccccc(?! with changes)", requests.get(f"{url}/target?name=bot").text)


@pytest.mark.slow
def test_gate_without_matching_cases_is_charted_as_block(project, store_location):
    project.write_default_files().write_policy({"metric": "exact_match", "tag": "billing", "min": 1})
    for tag in ("billing", "payments"):
        project.write_file("cases.jsonl", [case | {"tags": [tag]} for case in make_numbered_cases(3)])
        project.run_suite()
    with serve_dashboard(store_location) as url:
        assert "exact_match[billing] block not measured" in fetch_page_text(url, "/target?name=bot")
    assert re.search(r"exact_match\[billing\] +not measured", project.run_cli("history").stdout)


@pytest.mark.slow
def test_run_page_shows_changes_from_previous_run(project, store_location):
    first = project.write_default_files().run_suite()
    project.write_app(wrong=[3])
    second = project.run_suite("--baseline", first.bundle)
    project.write_app(wrong=[7, 8])
    third = project.run_suite("--baseline", first.bundle)
    with serve_dashboard(store_location) as url:
        path = f"/run?id={third.manifest['run_id']}"
        changes_text = fetch_page_text(url, path).partition("Change from the run before")[2]
        assert "exact_match 0.900 0.800 -0.100, worse" in changes_text.replace("\u2212", "-")
        assert re.search("2 cases got worse .* c7 .* c8 .* 1 case got better .* c3 ", changes_text)
        assert f"[![raghelm]({url}/badge.svg?target_name=bot)]({url}/target?name=bot)" in changes_text
        assert (
            fetch_page_text(url, f"/run?id={second.manifest['run_id']}").count("That run is the baseline")
            == 1
        )
        linked_run_ids = re.findall(r'href="/run\?id=([\w-]+)', requests.get(url + path).text)
        assert linked_run_ids == [second.manifest["run_id"], first.manifest["run_id"]]


@pytest.mark.slow
def test_error_pages_name_parameter_and_openapi_fields_have_descriptions(store_location, add_run):
    add_run()
    with (
        serve_dashboard(store_location) as url,
        serve_dashboard(store_location, read_token=READ_TOKEN) as protected_url,
    ):
        assert "The URL needs name" in fetch_page_text(url, "/target")
        assert "needs mode to be 'local'" in fetch_page_text(url, "/target?name=bot&mode=prod")
        assert requests.get(f"{url}/application?ref=nothing").status_code == 404
        assert requests.get(protected_url).status_code == 401
        assert requests.get(f"{protected_url}/style.css").ok
        assert requests.get(f"{protected_url}/icon.svg").ok
        spec = requests.get(f"{url}/openapi.json").json()
    schemas = spec["components"]["schemas"].items()
    fields = {f"{name}.{key}": field for name, model in schemas for key, field in model["properties"].items()}
    operations = [operation for path in spec["paths"].values() for operation in path.values()]
    fields |= {
        parameter["name"]: parameter for operation in operations for parameter in operation["parameters"]
    }
    assert [name for name, field in fields.items() if not field.get("description")] == []


@pytest.mark.slow
def test_chart_and_api_show_reference_level(project, store_location):
    project.write_default_files().commit_all()
    project.run_suite()
    project.write_app(wrong=[1, 2, 3])
    project.commit_all()
    project.run_suite()
    with serve_dashboard(store_location) as url:
        assert "reference 1.000" in fetch_page_text(url, "/target?name=bot")
        assert re.search(
            r'class="reference" d="M50.00,([\d.]+) 100.00,\1"', requests.get(f"{url}/target?name=bot").text
        )
        assert "value: 0.7, reason: WHY" in fetch_page_text(
            url, f"/run?id={project.run_suite().manifest['run_id']}"
        )
        latest = requests.get(f"{url}/metrics/ragops/latest?target_name=bot&mode=local").json()
        assert latest["checks"][0]["reference"]["value"] == 1
