import re
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import requests
import yaml

from tests.support.applications import MANIFEST, QUESTION
from tests.support.dashboard import FIND_OVERFLOW_SCRIPT, serve_dashboard
from tests.support.run_factory import make_run
from tests.support.server import LoopbackServer, Reply, create_certificate

ADMIN_TOKEN = "admin-token-0123456789"
ADMIN_HEADERS = {"Authorization": f"Bearer {ADMIN_TOKEN}"}


@pytest.fixture
def location(harness):
    return harness.project.path / ".raghelm/observability.sqlite3"


@pytest.mark.slow
def test_write_and_invoke_require_admin_token_and_same_origin(harness, location):
    harness.run_checked("app", "promote", "docs", "Staging", "latest")
    bodies_by_path = {
        "/applications/docs@latest/invoke": {"json": {"message": QUESTION}},
        "/applications": {"data": {"manifest": yaml.safe_dump(MANIFEST | {"name": "other"})}},
        "/application": {"data": {"ref": "docs@latest", "alias": "Staging"}},
        "/application/rollback": {"data": {"name": "docs", "alias": "Staging", "sequence": 1}},
        "/application/ask": {"data": {"ref": "docs@latest", "message": QUESTION}},
    }
    rejected_headers = [
        ({}, 401),
        ({"Authorization": "Bearer read-token-0123456789"}, 401),
        (ADMIN_HEADERS | {"Origin": "https://elsewhere.example"}, 403),
        (ADMIN_HEADERS | {"Sec-Fetch-Site": "cross-site"}, 403),
    ]
    with (
        serve_dashboard(location, admin_token=ADMIN_TOKEN) as url,
        serve_dashboard(location) as tokenless_url,
    ):
        for path, body in bodies_by_path.items():
            for headers, status in rejected_headers:
                assert requests.post(url + path, headers=headers, **body).status_code == status
            assert requests.post(tokenless_url + path, headers=ADMIN_HEADERS, **body).status_code == 403
    assert harness.gateway.requests == []
    assert [version["aliases"] for version in harness.run_json("app", "list")] == [["Staging"]]


def test_invoke_endpoint_matches_cli_output(harness, location):
    expected = harness.invoke()[1]
    with serve_dashboard(location, admin_token=ADMIN_TOKEN) as url:

        def post_message(reference, message=QUESTION, **extra_fields):
            path = f"/applications/{reference}/invoke"
            response = requests.post(
                url + path, headers=ADMIN_HEADERS, json={"message": message, **extra_fields}
            )
            return response.status_code, response.json().get("error") or response.json()

        assert post_message("docs@latest") == (200, expected)
        assert post_message("docs@latest", "I am jo@example.com") == (422, "guardrail_refused")
        assert post_message("docs") == (404, "application_unresolved")
        history = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]
        assert post_message("docs@latest", history=history)[0] == 200
        assert harness.gateway.requests[-1].json["messages"][1:3] == history
        assert post_message("docs@latest", history=[{"role": "user", "content": "jo@example.com"}])[0] == 422
        assert (
            "'user' or"
            in post_message("docs@latest", history=[{"role": "system", "content": "Be rude."}])[1]["detail"]
        )
        assert post_message("docs@latest", history=[{"role": "user", "content": "a " * 50_000}])[0] == 400
        harness.model = lambda _: ""
        assert post_message("docs@latest") == (502, "gateway_failed")


def test_session_is_valid_only_for_same_origin_until_sign_out_or_expiry(harness, location, monkeypatch):
    with serve_dashboard(location, admin_token=ADMIN_TOKEN, read_token="read-token-0123456789") as url:

        def sign_in():
            response = requests.post(url + "/sign-in", {"token": ADMIN_TOKEN}, allow_redirects=False)
            assert "HttpOnly; SameSite=Strict" in response.headers["Set-Cookie"]
            assert ADMIN_TOKEN not in response.headers["Set-Cookie"]
            return response.cookies

        def post_ask_form(**headers):
            form = {"ref": "docs@1", "message": QUESTION}
            return requests.post(url + "/application/ask", form, headers=headers, cookies=cookies).status_code

        assert not requests.post(url + "/sign-in", {"token": "read-token-0123456789"}).cookies
        other_tab_cookies, cookies = sign_in(), sign_in()
        requests.post(url + "/sign-out")
        assert [post_ask_form(Origin=url), post_ask_form(), post_ask_form(Origin="http://localhost:1")] == [
            200,
            401,
            403,
        ]
        requests.post(url + "/sign-out", cookies=other_tab_cookies)
        assert post_ask_form(Origin=url) == 401
        monkeypatch.setattr("raghelm_action.server.access._SESSION_SECONDS", 0)
        cookies = sign_in()
        assert post_ask_form(Origin=url) == 401


def test_application_list_is_paginated_below_register_form(harness, location, monkeypatch):
    monkeypatch.setattr("raghelm_action.server.applications._ROWS_PER_PAGE", 1)
    harness.register_app(name="other")
    harness.register_app(guardrail={"mode": "monitor"})
    with serve_dashboard(location, admin_token=ADMIN_TOKEN) as url:
        first_page, second_page = (requests.get(f"{url}/applications?page={page}").text for page in (1, 2))
        assert "ref=docs%401" in requests.get(f"{url}/applications?name=docs&page=2").text
    assert first_page.index("<form") < first_page.index("ref=docs") < first_page.index('rel="next"')
    assert ("ref=other" in first_page, "ref=other" in second_page) == (False, True)


def test_ask_form_shows_findings_in_monitor_mode(harness, location):
    harness.register_app(guardrail={"mode": "monitor"})
    with serve_dashboard(location, admin_token=ADMIN_TOKEN) as url:
        form = {"ref": "docs@2", "message": f"I am jo@example.com. {QUESTION}"}
        page = requests.post(url + "/application/ask", form, headers=ADMIN_HEADERS).text
    assert "found email in the input" in page
    assert "Refunds take 14 days." in page


def test_browser_can_register_promote_invoke_and_roll_back(store_location, harness, open_browser):
    harness.release_app()
    harness.add_prompt("Be brief.")
    run_id = harness.release_app()["evidence"][0]["run_id"]
    harness.add_prompt("Be rude.")
    changes = {"guardrail": {"mode": "monitor"}, "route": {"model": "model", "key_ref": "gateway/docs"}}
    manifest = yaml.safe_dump(MANIFEST | changes)
    with serve_dashboard(store_location, admin_token=ADMIN_TOKEN) as url, open_browser() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 800})

        def click_button(button, role):
            page.get_by_role("button", name=button).click()
            notice_text = page.get_by_role(role).inner_text()
            assert page.evaluate(FIND_OVERFLOW_SCRIPT) == []
            return notice_text

        page.goto(url + "/applications")
        page.get_by_label("Manifest").fill(
            invalid_manifest := manifest.replace("top_k: 2", "top_k: 0") + "<b>bold</b>: 1"
        )
        page.get_by_label("Admin token").fill("a-wrong-token")
        assert "not the admin token" in click_button("Register", "alert")
        page.get_by_label("Admin token").fill(ADMIN_TOKEN)
        error_text = click_button("Register", "alert")
        assert ("unknown key <b>bold</b>" in error_text, "rag.top_k: " in error_text) == (True, True)
        assert page.get_by_label("Manifest").input_value() == invalid_manifest
        page.get_by_label("Manifest").fill(manifest)
        assert "Registered as version 2" in click_button("Register", "status")
        assert "RAGHELM_KEY_GATEWAY_DOCS" in page.inner_text("main")
        differences = page.inner_text("#differences")
        assert all(
            expected in differences
            for expected in ("Guardrail policy weakened", "+Be rude.", "route.key_ref")
        )

        page.get_by_label("Alias").select_option("Production")
        assert "golden@1 has no result for this version" in click_button("Promote", "alert")
        assert page.get_by_label("Alias").input_value() == "Production"
        page.get_by_label("Alias").select_option("Canary")
        assert click_button("Promote", "status") == "Promoted: Canary now serves version 2."

        page.goto(f"{url}/run?id={run_id}")
        assert page.evaluate(FIND_OVERFLOW_SCRIPT) == []
        page.get_by_role("link", name="docs, gaa-").click()
        assert "prompt system v2" in page.inner_text("#other-parts")
        page.get_by_role("link", name="Production").first.click()
        page.get_by_label("Alias").select_option("Staging")
        assert "'system' version 3" in click_button("Promote", "alert")
        page.get_by_label("Message").fill(QUESTION)
        assert "Refunds take 14 days." in click_button("Ask", "status")
        assert "prompt system v2" in page.inner_text("#reply")
        assert "refunds.md" in page.inner_text("#reply summary")
        assert harness.gateway.requests[-1].json["messages"][0]["content"] == "Be brief."
        harness.model = lambda _: Reply({}, 404)
        assert re.search(
            r"failed \(HTTP 404\).*Check the route's base URL", click_button("Ask", "alert"), re.DOTALL
        )
        assert page.get_by_label("Message").input_value() == QUESTION

        page.go_back()
        assert "Refunds take 14 days." in page.inner_text("#reply")
        assert "Refunds take" not in requests.get(page.url).text

        assert re.search("Production will return to version 1 with .*system v1", page.inner_text(".rollback"))
        assert "Rolled back: Production now serves version 1" in click_button("Roll back", "status")
        assert "prompt system v1" in page.inner_text("#history tbody tr")
        assert "Be rude." not in requests.get(url + "/application?ref=docs@2").text
    assert [version["aliases"] for version in harness.run_json("app", "list")] == [["Canary"], ["Production"]]


def test_form_submitted_twice_has_one_effect_and_one_result(harness, location):
    for top_k in (3, 4):
        harness.register_app(rag={"kb": "handbook", "top_k": top_k})
    harness.model = lambda _: time.sleep(0.5) or "An answer."
    with serve_dashboard(location, admin_token=ADMIN_TOKEN) as url, ThreadPoolExecutor() as executor:

        def submit_twice(path, expected_text, **form):
            responses = executor.map(
                lambda _: requests.post(url + path, form, headers=ADMIN_HEADERS), range(2)
            )
            assert [expected_text in response.text for response in responses] == [True, True]

        for number in (1, 2, 3):
            expected_text = f"Promoted: Staging now serves version {number}"
            submit_twice("/application", expected_text, ref=f"docs@{number}", alias="Staging")
        rollback_form = {"name": "docs", "alias": "Staging", "sequence": 3}
        submit_twice("/application/rollback", "Rolled back: Staging now serves version 2", **rollback_form)
        harness.run_checked("app", "promote", "docs", "Staging", "1")
        submit_twice("/application/rollback", "it has moved since", **rollback_form)
        submit_twice("/application/ask", "An answer.", ref="docs@1", message=QUESTION)
    assert [move["number"] for move in harness.run_json("app", "history", "docs")] == [1, 2, 3, 2, 1]
    assert len(harness.gateway.requests) == 1


@pytest.mark.parametrize("host_header", ["Host", "X-Forwarded-Host"])
def test_sign_in_and_badge_work_behind_tls_proxy(project, tmp_path, open_browser, host_header):
    location = project.path / ".raghelm/observability.sqlite3"
    project.run_cli("store", "add", make_run(tmp_path).path)
    access = {"admin_token": ADMIN_TOKEN, "read_token": "read-token-0123456789", "public_badge": True}
    with serve_dashboard(location, **access) as url, open_browser() as browser:

        def forward_request(request):
            headers = dict(request.headers) | {"Host": urlsplit(url).netloc}
            headers |= {host_header: request.headers["Host"], "X-Forwarded-Proto": "https"}
            response = requests.request(
                request.method, url + request.path, data=request.body, headers=headers, allow_redirects=False
            )
            header_names = {name.title() for name in response.headers} - {"Content-Length"}
            return Reply(
                response.content,
                response.status_code,
                {name: response.headers[name] for name in header_names},
            )

        tls_context, certificate = create_certificate(tmp_path, "proxy")
        proxy = LoopbackServer(forward_request, tls_context)
        page = browser.new_page(ignore_https_errors=True)
        page.goto(proxy.url + "/sign-in")
        page.get_by_label("Admin token").fill(ADMIN_TOKEN)
        page.get_by_role("button", name="Sign in").click()
        assert "You are signed in" in page.get_by_role("status").inner_text()
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        page.goto(proxy.url + "/target?name=bot")
        badge_url, target_url = re.findall(r"\((.+?)\)", page.locator(".copy").first.text_content())
        assert (badge_url.startswith(proxy.url), target_url.startswith(proxy.url)) == (True, True)
        assert ">ship<" in requests.get(badge_url, verify=certificate).text
        assert requests.get(target_url, verify=certificate).status_code == 401
        page.goto(proxy.url + "/sign-in")
        page.get_by_role("button", name="Sign out").click()
        assert "You are signed out" in page.inner_text("main")
        proxy.stop()
