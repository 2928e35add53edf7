"""The DAGs in the screenshots. They only pretend to work."""

import logging
import random
import time
from datetime import UTC, datetime, timedelta

import numpy as np
from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, Asset, Param, TaskGroup, task

from rayflow import log_metrics

log = logging.getLogger(__name__)
orders = Asset(name="orders", uri="s3://lake/marts/orders")
features = Asset(name="customer_features", uri="s3://lake/features/customers")
model = Asset(name="churn_model", uri="s3://models/churn")
# Their schedules begin tomorrow, so that the only runs are those that the script asks for.
SOON = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)


def step(name, seconds=0.05, **options):
    def work(ds=None):
        time.sleep(seconds * random.Random(f"{name}{ds}").uniform(0.5, 2))
        log.info("Finished %s", name)

    return task(work, task_id=name, **options)()


def team(owner, *tags, **more):
    return {"default_args": {"owner": owner}, "tags": list(tags), "is_paused_upon_creation": False, **more}


DOCS = """
# Daily orders

Copies yesterday's orders from each region into the lake, and builds the `orders` mart.

| If this fails | Then |
|---|--:|
| `load_region` | Clear it: loads are **idempotent** |
| `check_totals` | Ask finance before you mark it |
"""
PARAMS = {
    "target": Param("warehouse", enum=["warehouse", "staging"], title="Target"),
    "batch_size": Param(5000, type="integer", minimum=1, title="Batch size", description="Rows in each insert."),
    "full_refresh": Param(False, type="boolean", title="Full refresh", description="Rebuild the mart from nothing."),
}
about = "Loads each region's orders and builds the orders mart."

with DAG(
    "daily_orders",
    about,
    schedule="0 6 * * *",
    start_date=SOON,
    doc_md=DOCS,
    params=PARAMS,
    **team("data-eng", "etl", "finance"),
):

    @task
    def list_regions():
        return ["us-east", "us-west", "eu", "uk", "apac", "latam"]

    @task(pool="warehouse")
    def load_region(region, ds=None):
        time.sleep(random.Random(f"{region}{ds}").uniform(0.01, 0.06))
        return np.zeros((1200, 14))

    @task(retries=1, retry_delay=timedelta(0))
    def check_totals(ds=None, logical_date=None):
        chance = random.Random(ds)
        for table in ("orders", "order_lines", "payments", "refunds", "customers", "shipments"):
            log.info("Compared %s for %s: %d rows in both systems", table, ds, chance.randrange(10**4, 10**6))
        log_metrics({"orders": chance.gauss(48_000, 3000)})
        if (SOON - logical_date).days in (1, 12):
            log.warning("The ledger has 3 refunds that the lake lacks")
            raise ValueError(f"Revenue for {ds} differs from the ledger by 1,284.50 EUR")

    with TaskGroup("extract"):
        loaded, rates, customers = load_region.expand(region=list_regions()), step("fx_rates"), step("customers", 0.1)
    mart, checked = step("build_mart", 0.2), check_totals()
    [loaded, rates, customers] >> mart >> [checked, step("refresh_views")]
    checked >> [step("publish"), step("notify", 0.02)]

with DAG("export_orders", "Writes the mart to the lake.", **team("data-eng", "etl")):
    step("export", outlets=[orders])

with DAG("build_features", "Aggregates orders for each customer.", schedule=[orders], **team("ml", "ml")):
    step("aggregate") >> step("write", outlets=[features])

with DAG("revenue_report", "Mails the revenue figures.", schedule=[orders], **team("finance", "finance")):
    step("query") >> ApprovalOperator(task_id="sign_off", subject="Send the revenue report?", body="Up **4.2%**.")

with DAG("train_churn", "Trains four models and registers the best.", schedule=[features], **team("ml", "ml", "gpu")):

    @task
    def fit(rate):
        for epoch in range(1, 25):
            log_metrics({"loss": 0.2 + 1 / (1 + epoch * rate * 20), "auc": 0.91 - 0.4 / (1 + epoch)}, step=epoch)
            log.info("Epoch %d of 40", epoch)
        time.sleep(600 if rate > 0.02 else 0)

    step("split") >> fit.expand(rate=[0.003, 0.01, 0.03, 0.1]) >> step("pick_best") >> step("register", outlets=[model])

with DAG(
    "crm_sync", "Pushes account changes to the CRM.", schedule="@hourly", start_date=SOON, **team("growth", "api")
):

    @task
    def push_accounts():
        raise ConnectionError("The CRM answered 429: too many requests")

    push_accounts()

with DAG("embed_reviews", "Embeds new product reviews.", **team("ml", "ml", "gpu")):
    step("embed", num_gpus=1)

with DAG("vacuum_lake", "Removes expired files.", schedule="@weekly", start_date=SOON, **team("platform", "upkeep")):
    step("vacuum")
