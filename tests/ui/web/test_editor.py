"""The editor of pipelines, in real Chromium and on the real engine."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.browser import NOT_INSTALLED, chromium, complaints, find_chromium, log_in
from tests.support.rest import checked
from tests.support.web import PASSWORD
from tests.ui.web.conftest import SLY

expect.set_options(timeout=30_000)

PAIR = "tasks:\n  a: {operator: EmptyOperator}\n  b: {operator: EmptyOperator, dependencies: [a]}\n"
RICH = """# Ask Kim before changing this.
default_args: {retries: 2}
task_groups: {load: {tooltip: Loading}}
tasks:
  first: {operator: EmptyOperator}
  each:
    operator: BashOperator
    task_group_name: load
    dependencies: [first]
    expand: {bash_command: [echo 1, echo 2]}
"""


@pytest.fixture(scope="module")
def context(server):
    if not find_chromium():
        pytest.skip(NOT_INSTALLED)
    with chromium() as browser:
        size = {"width": 1440, "height": 800}
        context = browser.new_context(base_url=server.url, reduced_motion="reduce", viewport=size)
        with context.new_page() as page:
            log_in(page, f"{server.url}/admin/tokens", PASSWORD)
        yield context


@pytest.fixture
def page(context):
    with context.new_page() as page:
        found = complaints(page)
        yield page
        assert found == []


def put(server, dag_id, text):
    checked(server.api.put(f"/api/v2/pipelines/{dag_id}", content=text))


def stored(server, dag_id):
    return checked(server.api.get(f"/api/v2/pipelines/{dag_id}"))


def edit(server, page, dag_id, text):
    put(server, dag_id, text)
    page.goto(f"/dags/{dag_id}/edit")
    settled(page)


def settled(page):
    expect(page.locator("#editor")).to_have_attribute("aria-busy", "false")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def field(page, name):
    settled(page)
    return page.get_by_label(name, exact=True)


def task(page, name):
    settled(page)
    return page.locator(f"[data-step={name}]")


def save(page, version):
    page.keyboard.press("Control+s")
    expect(page.locator("#status")).to_have_text(f"Saved as version {version}")


def test_drag_connect_fill_save_and_run(server, page):
    page.goto("/dags")
    page.get_by_role("link", name="New pipeline").click()
    page.get_by_role("dialog").get_by_label("DAG id").fill("drawn")
    button(page, "Open the editor").click()
    page.wait_for_url("**/dags/drawn/edit?*")
    settled(page)

    button(page, "Add BashOperator").drag_to(page.locator("#board"))
    expect(task(page, "bash")).to_have_attribute("aria-label", "Task bash, has a problem")
    expect(field(page, "bash_command")).to_have_accessible_description("The task needs `bash_command`.")
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was saved")
    field(page, "Task id").fill("greet")
    page.get_by_label("bash_command", exact=True).fill("echo $WHO")
    field(page, "env").fill("WHO: world")
    button(page, "Add EmptyOperator").drag_to(task(page, "greet"))
    settled(page)
    button(page, "Add EmptyOperator").drag_to(page.locator("#board"), target_position={"x": 30, "y": 90})
    task(page, "empty").locator(".port").drag_to(task(page, "empty_2"))
    task(page, "empty_2").locator(".port").drag_to(task(page, "greet"))
    expect(page.locator("#problems")).to_contain_text("This makes a cycle")
    button(page, "Undo").click()
    expect(page.locator("#problems")).to_contain_text("No problems")
    page.locator(".canvas").click(position={"x": 30, "y": 90})
    field(page, "tags").fill("one, two")

    button(page, "Save and run").click()
    page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
    page.wait_for_url("**/dags/drawn/runs/*")
    expect(page.locator(".heading .badge")).to_have_text("Success")
    assert server.xcom("drawn", server.runs("drawn")[0]["dag_run_id"], "greet") == "world"
    tags, tasks = (stored(server, "drawn")["document"][key] for key in ("tags", "tasks"))
    assert tags == ["one", "two"]
    assert {name: each.get("dependencies") for name, each in tasks.items()} == {
        "greet": None,
        "empty": ["greet"],
        "empty_2": ["empty"],
    }


@pytest.mark.slow
def test_yaml_and_back_loses_nothing_but_comments_and_says_so(server, page):
    edit(server, page, "rich", RICH)
    before = stored(server, "rich")["document"]
    expect(page.locator(".caveat")).to_contain_text("without its comments")
    task(page, "each").click()
    button(page, "YAML").click()
    expect(field(page, "YAML")).to_have_value(RICH)

    field(page, "YAML").fill(RICH + "    retries: many\n")
    page.locator("#problems button", has_text="line 11").click()
    page.keyboard.type("    retries: 1")
    button(page, "Canvas").click()
    task(page, "first").click()
    field(page, "Task id").fill("start")
    page.keyboard.press("Enter")
    expect(task(page, "start")).to_be_visible()
    expect(page.locator(".caveat")).to_have_count(0)
    button(page, "Undo").click()
    expect(field(page, "YAML")).to_have_value(RICH + "    retries: 1\n")
    button(page, "Redo").click()
    save(page, 2)

    tasks = before.pop("tasks")
    tasks = {"start": tasks["first"], "each": tasks["each"] | {"dependencies": ["start"], "retries": 1}}
    assert stored(server, "rich")["document"] == before | {"tasks": tasks}
    page.goto("/dags/rich/source")
    expect(page.locator(".code .nt").first).to_have_text("default_args")


@pytest.mark.slow
def test_the_keyboard_does_everything(server, page):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
            settled(page)

    def tab_to(target):
        for _ in range(60):
            if target.evaluate("each => each === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"Tab does not reach {target}.")

    edit(server, page, "typed", PAIR)
    press("/")
    page.keyboard.type("latest")
    tab_to(button(page, "Add LatestOnlyOperator"))
    press("Enter")
    page.keyboard.type("c\n")
    tab_to(field(page, "Runs after"))
    press("b", "Tab", "Enter", "Escape")
    expect(task(page, "c")).to_be_focused()
    press("Shift+Tab", "Enter")
    tab_to(button(page, "Do not run after a"))
    press("Enter", "Escape", "Shift+Tab", "Delete", "Escape")
    tab_to(field(page, "schedule"))
    page.keyboard.type("@daily")
    tab_to(field(page, "start_date"))
    page.keyboard.type("2200-01-01")
    save(page, 2)

    latest = "airflow.providers.standard.operators.latest_only.LatestOnlyOperator"
    assert stored(server, "typed")["document"] == {
        "tasks": {"b": {"operator": "EmptyOperator"}, "c": {"operator": latest, "dependencies": ["b"]}},
        "schedule": "@daily",
        "start_date": "2200-01-01",
    }


@pytest.mark.slow
def test_neither_your_work_nor_anothers_is_lost_unasked(server, page):
    edit(server, page, "shared", PAIR)
    page.locator(".cut").click()
    expect(page.locator("#status")).to_have_text("Unsaved changes")
    with page.expect_event("dialog") as asked:
        page.once("dialog", lambda dialog: dialog.dismiss())
        page.get_by_role("link", name="Runs", exact=True).click(no_wait_after=True)
    assert asked.value.type == "beforeunload"

    put(server, "shared", PAIR + "description: theirs\n")
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Someone has saved version 2")
    assert stored(server, "shared")["version_number"] == 2
    button(page, "Save mine anyway").click()
    expect(page.locator("#status")).to_have_text("Saved as version 3")
    assert "dependencies" not in stored(server, "shared")["source"]

    cookies = page.context.cookies()
    page.context.clear_cookies()
    try:
        field(page, "description").fill("mine")
        expect(page.get_by_role("alert")).to_contain_text("Your login has ended")
    finally:
        page.context.add_cookies(cookies)
    save(page, 4)
    assert stored(server, "shared")["document"]["description"] == "mine"


def ask(server, dag_id, headers=None, **body):
    return checked(server.api.post(f"/dags/{dag_id}/edit?new=1", json=body, headers=headers))


def test_a_new_pipeline_replaces_none(server):
    put(server, "taken", PAIR)

    assert server.api.post("/pipelines/new", data={"dag_id": "taken"}).status_code == 409
    assert server.api.post("/pipelines/new", data={"dag_id": "two words"}).status_code == 400
    assert "has made a pipeline" in ask(server, "taken", text="tasks: {}", saves=True)["conflict"]["words"]
    assert stored(server, "taken")["source"] == PAIR
    assert "has deleted" in ask(server, "gone", text=PAIR, saves=True, base="old")["conflict"]["words"]
    assert server.api.get("/api/v2/pipelines/gone").status_code == 404
    for path in ("/dags?q=taken", "/dags/taken"):
        assert 'href="/dags/taken/edit"' in server.api.get(path).text


def test_of_saves_at_the_same_moment_one_is_stored(server):
    base = ask(server, "raced", text="\ufeff" + PAIR, saves=True)["saved"]["base"]
    texts = [f"description: by {name}\n{PAIR}" for name in "ab"]

    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda text: ask(server, "raced", text=text, saves=True, base=base), texts))

    [winner] = [each for each in answers if "saved" in each]
    [loser] = [each for each in answers if "conflict" in each]
    assert stored(server, "raced")["source"] == winner["text"] and loser["conflict"]["base"] == winner["saved"]["base"]
    assert server.api.put("/api/v2/pipelines/raced", params={"replaces": base}, content=PAIR).status_code == 409


def test_only_allowed_operators_are_offered_and_taken(server, post):
    post("users", username="drawer", role="user")
    headers = {"Authorization": f"Bearer {post('users/drawer/tokens', name='t')['access_token']}"}

    shown = server.api.get("/dags/plain/edit?new=1", headers=headers).text
    assert "Add EmptyOperator" in shown and "BashOperator" not in shown
    assert ask(server, "plain", headers, text=PAIR, edit={"do": "add", "value": "BashOperator"})["problem"]
    assert ask(server, "plain", headers, text=PAIR.replace("Empty", "Smooth"), saves=True)["problem"]
    assert ask(server, "plain", headers, text=PAIR, saves=True)["saved"]["version"] == 1


@pytest.mark.parametrize("chosen", [None, SLY, SLY + "g"])
def test_text_stays_text(server, chosen):
    every = {SLY: SLY, "operator": SLY, "dependencies": [SLY + "g", SLY + "x"], "trigger_rule": SLY}
    tasks = {SLY: every, "b": {"task_group_name": SLY + "g", "dependencies": SLY, "expand": {SLY: SLY}}}
    text = json.dumps({SLY: SLY, "default_args": {SLY: SLY}, "task_groups": {SLY + "g": {SLY: SLY}}, "tasks": tasks})

    html = ask(server, "sly", text=text, chosen=chosen)["html"]

    assert "&lt;u" in html and not re.search('<u |</u>|x="1"| style=', html)
