"""Runs some DAGs on a new server, and takes pictures of its pages. Use scripts/screenshots."""

import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.browser import chromium, complaints, log_in
from tests.support.environment import isolate
from tests.support.processes import unwind_on_sigterm
from tests.support.rest import checked
from tests.support.server import Server
from tests.support.wait import until

HERE = Path(__file__).parent
LAPTOP, PHONE = {"width": 1440, "height": 800}, {"width": 390, "height": 800}
PIPELINE = """
description: Publishes the week's revenue once finance has agreed
schedule: 0 6 * * 1
start_date: 2026-01-05
task_groups: {export: {dependencies: [wait]}}
tasks:
  wait: {operator: TimeSensor, target_time: "06:30"}
  orders: {operator: BashOperator, bash_command: export-orders, task_group_name: export}
  refunds: {operator: BashOperator, bash_command: export-refunds, task_group_name: export}
  rates: {operator: BashOperator, bash_command: export-rates, task_group_name: export}
  build_report:
    operator: BashOperator
    bash_command: revenue-report --week {{ ds }}
    env: {CURRENCY: EUR}
    retries: 2
    dependencies: [export]
  sign_off: {operator: ApprovalOperator, subject: "Publish it?", dependencies: [build_report]}
  archive: {operator: BashOperator, bash_command: archive-report, dependencies: [build_report]}
"""


def fill(server):
    """Returns the pages by name. A click on what follows a blank opens a dialog, or chooses a task."""

    def post(path, **body):
        return checked(server.api.post(f"/api/v2/{path}", json=body))

    post("pools", name="warehouse", slots=8, description="Connections to the warehouse")
    post("variables", key="ledger_url", value="https://ledger.example.com")
    post("connections", connection_id="warehouse", conn_type="postgres", host="db.example.com", password="not shown")
    post("teams", name="finance", folders=["finance"])
    post("users", username="deploy", role="operator", teams=["finance"])
    checked(server.api.put("/api/v2/pipelines/weekly_revenue", content=PIPELINE))
    source = (HERE / "screenshot_dags.py").read_text()
    server.add_dag("pipelines", source.replace("retries=1", "retries=0"))
    server.wait_for_dag("daily_orders")
    server.add_dag("pipelines", source)
    server.add_dag("legacy_export", "from airflow.sdk import DAG\nimport ftp_helpers\n")
    until(lambda: server.wait_for_dag("daily_orders")["version_number"] == 2)
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    span = {"from_date": (today - timedelta(days=24)).isoformat(), "to_date": today.isoformat()}
    backfill = post("backfills", dag_id="daily_orders", max_active_runs=3, **span)["id"]
    until(lambda: checked(server.api.get(f"/api/v2/backfills/{backfill}"))["completed_at"], 120, every=0.3)
    for dag_id in ("vacuum_lake", "crm_sync", "crm_sync", "export_orders"):
        server.wait(dag_id, server.trigger(dag_id))
    stuck = server.trigger("embed_reviews")
    training = until(lambda: server.runs("train_churn"))[0]["dag_run_id"]
    until(lambda: server.count_instances("train_churn", training, "success") == 3)
    dag, training = "/dags/daily_orders", f"/dags/train_churn/runs/{training}"
    run = f"{dag}/runs/{max(each['dag_run_id'] for each in server.runs('daily_orders') if each['state'] == 'failed')}"
    asset = checked(server.api.get("/api/v2/assets?name_pattern=features"))["assets"][0]["id"]
    pages = {"dag": dag, "home": "/", "task": f"{run}/tasks/check_totals", "run": run, "gantt": f"{run}/gantt"}
    pages |= {"trigger": f"{dag} Trigger", "clear": f"{run} Clear", "backfill-form": f"{dag} Backfill"}
    pages |= {name: f"/{name}" for name in ("dags", "runs", "assets", "approvals", "import-errors", "missing")}
    pages |= {name: f"{dag}/{name}" for name in ("charts", "calendar", "docs", "source", "versions")}
    pages |= {name: f"/admin/{name}" for name in ("pools", "connections", "users", "audit")}
    pages |= {"running": training, "mapped": f"{training}/tasks/fit", "stuck": f"/dags/embed_reviews/runs/{stuck}"}
    pages |= {"metrics": f"{training}/tasks/fit/mapped/0/metrics", "details": f"{run}/tasks/check_totals/details"}
    pages |= {"xcoms": f"{run}/tasks/extract.load_region/mapped/0/xcoms", "asset": f"/assets/{asset}"}
    pages |= {"editor": "/dags/weekly_revenue/edit build_report"}
    return pages | {"backfill": f"/backfills/{backfill}", "login": "/login"}


def main(everything_into=None):
    unwind_on_sigterm()
    with tempfile.TemporaryDirectory() as folder:
        isolate(Path(folder))
        with Server(Path(folder, "home"), Path(folder, "dags")) as server, chromium() as browser:
            pages, page = fill(server), browser.new_page(viewport=LAPTOP, reduced_motion="reduce")
            log_in(page, f"{server.url}/", server.env["RAYFLOW_ADMIN_PASSWORD"])
            problems = complaints(page)

            def visit(target, size):
                """Anew for each size, because a page scrolls to what matters only when it loads."""
                path, _, button = target.partition(" ")
                page.set_viewport_size(size)
                page.goto(server.url + path)
                if page.locator("[data-live]").count():
                    page.wait_for_selector("#live")
                if path.endswith("/edit"):
                    page.get_by_role("button", name=f"Task {button}").click()
                    page.wait_for_selector("#name")
                elif button:
                    page.get_by_role("link", name=button, exact=True).click()
                    page.wait_for_selector("dialog[open]")

            def shoot(path, scheme):
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=path)

            for name, scheme in {"dag": "light", "home": "dark", "editor": "light"}.items():
                visit(pages[name], LAPTOP)
                shoot(HERE.parent / f"docs/images/{name}.png", scheme)
            for name, target in pages.items() if everything_into else ():
                for kind, size in {"laptop": LAPTOP, "phone": PHONE}.items():
                    visit(target, size)
                    for scheme in ("light", "dark"):
                        shoot(Path(everything_into, f"{kind}-{scheme}-{name}.png"), scheme)
            print(*problems, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
