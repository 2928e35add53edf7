"""Mail a digest of the day's best questions. This is an ordinary Airflow DAG file.

    rayflow providers install postgres http amazon smtp

It needs four connections: `questions_api` (http, an API with Stack Exchange's `/questions`), `digest_db` (postgres),
`digest_store` (aws) and `smtp_default` (smtp). And two variables: `digest_bucket` and `digest_recipient`.
A third, `digest_min_score`, is optional.
"""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jinja2
from airflow.providers.amazon.aws.hooks.s3 import S3Hook
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.http.operators.http import HttpOperator
from airflow.providers.postgres.hooks.postgres import PostgresHook
from airflow.providers.smtp.operators.smtp import EmailOperator
from airflow.sdk import DAG, Variable, task

COLUMNS = ("question_id", "title", "link", "score", "is_answered")


@task
def insert(questions, ds=None):
    """A question that is there already is updated, so the task can run again."""
    rows = [(*(question[name] for name in COLUMNS), ds) for question in questions]
    PostgresHook("digest_db").insert_rows(
        "questions", rows, target_fields=[*COLUMNS, "day"], replace=True, replace_index="question_id"
    )


@task
def write_good_ones(ds=None):
    rows = PostgresHook("digest_db").get_records(
        "SELECT title, link, score FROM questions WHERE day = %s AND is_answered AND score >= %s ORDER BY score DESC",
        (ds, int(Variable.get("digest_min_score", default=5))),
    )
    good = [{"title": title, "link": link, "score": score} for title, link, score in rows]
    key = f"digests/{ds}.json"
    S3Hook("digest_store").load_string(json.dumps(good), key, Variable.get("digest_bucket"), replace=True)
    return key


@task
def render(key, ds=None):
    questions = json.loads(S3Hook("digest_store").read_key(key, Variable.get("digest_bucket")))
    template = jinja2.Template(Path(__file__).with_name("digest.html").read_text(encoding="utf-8"), autoescape=True)
    return template.render(questions=questions, day=ds)


with DAG(
    "daily_digest",
    schedule="@daily",
    max_active_runs=1,
    start_date=datetime(2024, 1, 1, tzinfo=UTC),
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1)},
):
    create_table = SQLExecuteQueryOperator(task_id="create_table", conn_id="digest_db", sql="create_table.sql")
    fetch = HttpOperator(
        task_id="fetch",
        http_conn_id="questions_api",
        method="GET",
        endpoint="questions",
        data={
            "site": "stackoverflow",
            "fromdate": "{{ logical_date.subtract(days=1).int_timestamp }}",
            "todate": "{{ logical_date.int_timestamp }}",
        },
        response_filter=lambda response: response.json()["items"],
    )
    key = write_good_ones()
    create_table >> insert(fetch.output) >> key
    EmailOperator(
        task_id="send",
        to="{{ var.value.digest_recipient }}",
        subject="Top questions of {{ ds }}",
        html_content=render(key),
    )
