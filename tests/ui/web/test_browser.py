"""What people do, in real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import NOT_INSTALLED, chromium, complaints, find_chromium, log_in
from tests.support.wait import until
from tests.support.web import PASSWORD

expect.set_options(timeout=30_000)

DAGS = """
import os, time
from datetime import datetime
from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, Param, task

def wait_for(name):
    while not os.path.exists(os.path.join(GATES, name)):
        time.sleep(0.02)

params = {
    "rows": Param(10, type="integer", minimum=1), "mode": Param("fast", enum=["fast", "full"]), "dry": False,
    "label": Param(None, type=["null", "string"]), "more": {"a": [1]},
}
with DAG("talk", params=params, is_paused_upon_creation=True):
    @task
    def speak(params=None):
        print("rows:", params["rows"])
        wait_for("second line")
        print("second line")
        wait_for("end")
    speak()

with DAG("flaky"):
    @task
    def check():
        print("filler\\n" * 200)
        assert os.path.exists(os.path.join(GATES, "fixed")), "not fixed yet"
    check() >> task(lambda: 1, task_id="after")()

with DAG("nightly", schedule="@daily", start_date=datetime(2200, 1, 1)):
    task(lambda: 1, task_id="one")()

with DAG("asking"):
    ApprovalOperator(task_id="ask", subject="Ship it?")
"""
VERSIONED = 'from airflow.sdk import DAG, task\nwith DAG("versioned"):\n    task(lambda: 1, task_id="{}")()\n'


@pytest.fixture(scope="module")
def gates(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gates")
    server.add_dag("browsed", f"GATES = {str(folder)!r}\n{DAGS}")
    server.wait_for_dag("talk")
    return folder


@pytest.fixture(scope="module")
def tab(server, gates):
    if not find_chromium():
        pytest.skip(NOT_INSTALLED)
    with chromium() as browser:
        page = browser.new_page(base_url=server.url, reduced_motion="reduce")
        found = complaints(page)
        log_in(page, f"{server.url}/dags", PASSWORD)
        yield page, found


@pytest.fixture
def page(tab):
    yield tab[0]
    found, tab[1][:] = list(tab[1]), []
    assert found == []


def open_dialog(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    return page.get_by_role("dialog")


def state(page):
    return page.locator(".heading .badge")


def test_trigger_with_params_read_the_live_log_and_watch_the_run_turn_green(server, gates, page):
    page.goto("/dags")
    page.keyboard.press("/")
    page.keyboard.type("talk\n")
    page.wait_for_url("**/dags?q=talk")
    dialog = open_dialog(page, "Trigger talk")
    dialog.get_by_label("rows").fill("42")
    dialog.get_by_label("mode").select_option("full")
    dialog.get_by_label("dry").check()
    dialog.get_by_role("button", name="Trigger").click()
    page.wait_for_url("**/dags/talk/runs/*")
    assert server.runs("talk")[0]["conf"] == {
        "rows": 42,
        "mode": "full",
        "dry": True,
        "label": None,
        "more": {"a": [1]},
    }

    page.locator(".node.running").click()
    expect(page.locator(".log")).to_contain_text("rows: 42")
    page.get_by_label("Search the log").fill("half typed")
    (gates / "second line").touch()
    expect(page.locator(".log")).to_contain_text("second line")
    expect(page.get_by_label("Search the log")).to_have_value("half typed")

    page.locator(".trail a").last.click()
    expect(page.locator("#live")).to_have_text("Live")
    expect(state(page)).to_have_text("Running")
    page.evaluate("window.neverReloaded = true")
    (gates / "end").touch()
    expect(page.locator(".node.success")).to_be_visible(timeout=5000)  # Sooner than a page is drawn for no reason.
    expect(state(page)).to_have_text("Success")
    assert page.evaluate("window.neverReloaded")


def test_find_the_error_from_the_home_page_and_clear_the_task(server, gates, page):
    run_id = server.wait("flaky", server.trigger("flaky"))["dag_run_id"]
    page.goto("/")
    page.get_by_role("link", name=re.compile("flaky.*not fixed yet")).click()
    expect(page.locator(".log .focus")).to_be_in_viewport()
    with page.expect_download() as download:
        page.get_by_label("Download").click()
    assert "not fixed yet" in download.value.path().read_text()

    (gates / "fixed").touch()
    dialog = open_dialog(page, "Clear")
    expect(dialog).to_contain_text("2 task instances will run again")
    dialog.get_by_label("Downstream").uncheck()
    expect(dialog).to_contain_text("1 task instance will run again")
    assert server.run("flaky", run_id)["state"] == "failed"
    dialog.get_by_label("Downstream").check()
    dialog.get_by_role("button", name="Clear").click()

    expect(state(page)).to_have_text("Success")
    expect(page.get_by_role("link", name="Try 2")).to_have_attribute("aria-current", "true")
    assert server.wait("flaky", run_id)["state"] == "success"


def test_backfill_in_another_time_zone(server, page):
    page.goto("/dags/nightly")
    page.get_by_label("Time zone").focus()
    with page.expect_navigation():
        page.get_by_label("Time zone").select_option("Asia/Tokyo")
    dialog = open_dialog(page, "Backfill")
    dialog.get_by_label("From (Asia/Tokyo)").fill("2024-03-01T09:00")
    dialog.get_by_label("To", exact=True).fill("2024-03-04T08:00")
    expect(dialog).to_contain_text("3 dates will run")
    expect(dialog).to_contain_text("2024-03-01 09:00:00")
    dialog.get_by_role("button", name="Start backfill").click()

    expect(state(page)).to_have_text("Completed")
    expect(page.locator(".counts")).to_have_text("3 success")
    assert min(run["logical_date"] for run in server.runs("nightly")) == "2024-03-01T00:00:00Z"

    page.goto("/dags/nightly")
    page.locator(".grid .run").last.focus()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(page.locator(".beside .id")).to_contain_text("2024-03-02")
    page.get_by_role("switch").click()
    expect(page.get_by_role("switch")).not_to_be_checked()
    assert server.wait_for_dag("nightly")["is_paused"]


def test_an_old_run_keeps_its_graph_and_the_dag_can_be_rolled_back(server, page):
    server.add_dag("versioned", VERSIONED.format("old_task"))
    server.wait("versioned", server.trigger("versioned"))
    server.add_dag("versioned", VERSIONED.format("new_task"))
    until(lambda: server.wait_for_dag("versioned")["version_number"] == 2)
    page.goto("/dags/versioned")
    expect(page.locator(".node")).to_contain_text("old_task")

    page.get_by_role("link", name="Versions").click()
    expect(page.locator(".removed")).to_contain_text("old_task")
    expect(page.locator(".added")).to_contain_text("new_task")
    open_dialog(page, "Roll back").get_by_role("button", name="Roll back").click()

    expect(page.locator(".notice")).to_contain_text("Rolled back to version 1")
    assert server.wait_for_dag("versioned")["version_number"] == 1


def test_a_form_keeps_what_was_typed_when_the_login_ends(server, page):
    page.goto("/admin/variables")
    page.locator("main a[href='/admin/variables/edit']").first.click()
    dialog, cookies = page.get_by_role("dialog"), page.context.cookies()
    dialog.get_by_label("Name").fill("typed")
    page.context.clear_cookies()
    dialog.get_by_role("button", name="Create").click()
    expect(dialog).to_contain_text("Your login has ended")

    page.context.add_cookies(cookies)
    dialog.get_by_role("button", name="Create").click()
    expect(page.get_by_role("row", name="typed")).to_be_visible()


def test_on_a_phone_fields_tabs_and_buttons_are_in_view(post, page):
    post("pools", name="phone", slots=1)
    laptop = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})

    page.goto("/admin/pools")
    expect(page.get_by_label("Edit phone")).to_be_in_viewport(ratio=1)
    page.goto("/dags/nightly/audit")
    expect(page.get_by_role("link", name="Audit log")).to_be_in_viewport(ratio=0.9)
    expect(open_dialog(page, "Backfill").get_by_label("To", exact=True)).to_be_in_viewport(ratio=1)
    page.set_viewport_size(laptop)


def test_approve_and_switch_the_theme(server, page):
    run_id = server.trigger("asking")
    page.goto("/approvals")
    page.get_by_role("row", name="Ship it?").get_by_role("link", name="Answer").click()
    page.get_by_role("dialog").get_by_label("Approve").check()
    page.get_by_role("button", name="Send answer").click()
    assert server.wait("asking", run_id)["state"] == "success"
    page.get_by_role("link", name="Answered").click()
    expect(page.get_by_role("row", name="Ship it?")).to_contain_text("Approveadmin")

    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
