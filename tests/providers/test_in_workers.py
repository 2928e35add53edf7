"""Providers' own operators, sensors, hooks and notifiers, in Ray workers, against real servers."""

import base64
import json
import shutil

import httpx

from tests.providers.conftest import HTTP_PASSWORD
from tests.support.cli import REPOSITORY
from tests.support.wait import until

DAY = "2024-03-10T00:00:00+00:00"


def html_of(message):
    return message.get_body(("html",)).get_content()


def test_the_daily_digest_delivers_its_mail(server, services, play, succeed):
    def question(number, title, score, is_answered=True):
        link = f"https://example.com/q/{number}"
        return {"question_id": number, "title": title, "link": link, "score": score, "is_answered": is_answered}

    questions = [question(1, "Good", 7), question(2, "<b>{{ Best }}", 9), question(3, "Poor", 1)]
    services.web.routes["GET /questions"] = 200, {"items": [*questions, question(4, "Open", 8, False)]}
    services.s3.client.create_bucket(Bucket="digests")
    example = shutil.copytree(REPOSITORY / "examples/daily_digest", server.folder.with_name("daily_digest"))
    example.rename(server.folder / example.name)
    play.dag_id = "daily_digest"

    succeed(logical_date=DAY)

    [mail] = [each for each in services.mail.of("readers@example.com") if "2024" in each["Subject"]]
    assert (mail["Subject"], mail["From"]) == ("Top questions of 2024-03-10", "flows@example.com")
    assert '<a href="https://example.com/q/2">&lt;b&gt;{{ Best }}</a> (9 points)' in html_of(mail)
    stored = json.load(services.s3.client.get_object(Bucket="digests", Key="digests/2024-03-10.json")["Body"])
    assert [each["title"] for each in stored] == ["<b>{{ Best }}", "Good"]
    asked = [request.query for request in services.web.received("GET /questions")]
    assert {"site": "stackoverflow", "fromdate": "1709942400", "todate": "1710028800"} in asked


def test_sql_operators_sensors_hooks_and_decorator_on_postgresql(play, succeed):
    succeed("""
        from airflow.providers.common.sql.operators import sql
        from airflow.providers.common.sql.sensors.sql import SqlSensor
        from airflow.sdk import BaseHook, chain

        with DAG(ID, default_args={"conn_id": "db"}):
            @task
            def fill():
                hook = BaseHook.get_hook("db")
                hook.insert_rows("pets", [(1, "cat"), (2, "eel")])
                hook.insert_rows("public.pets", [(2, "dog")], ["id", "kind"], replace=True)
                with hook.get_sqlalchemy_engine().connect() as connection:
                    return [type(hook).__name__, connection.exec_driver_sql("SELECT count(*) FROM pets").scalar()]

            @task.sql
            def decorated():
                return "SELECT '{{ task.task_id }}'"

            create = "CREATE TABLE pets (id int PRIMARY KEY, kind text)"
            chain(
                sql.SQLExecuteQueryOperator(task_id="create", sql=create),
                fill(),
                SqlSensor(task_id="sense", sql="SELECT count(*) FROM pets"),
                sql.SQLValueCheckOperator(task_id="check", sql="SELECT count(*) FROM pets", pass_value=2),
                sql.SQLExecuteQueryOperator.partial(task_id="read", sql="SELECT kind FROM pets WHERE id = %s").expand(
                    parameters=[[1], [2]]
                ),
                decorated(),
                sql.BranchSQLOperator(
                    task_id="branch", sql="SELECT false", follow_task_ids_if_true="yes", follow_task_ids_if_false="no"
                ),
                [EmptyOperator(task_id="yes"), EmptyOperator(task_id="no")],
            )
    """)

    assert play.result("fill") == ["PostgresHook", 2]
    assert [play.result("read", index) for index in (0, 1)] == [[["cat"]], [["dog"]]]
    assert play.result("decorated") == [["decorated"]]
    assert (play.states()["yes"], play.states()["no"]) == ("skipped", "success")


def test_http_operators_and_sensors_plain_and_deferred(play, services):
    services.web.routes["POST /orders"] = 200, {"id": 7}
    play.start("""
        from airflow.providers.http.operators.http import HttpOperator
        from airflow.providers.http.sensors.http import HttpSensor

        with DAG(ID, default_args={"http_conn_id": "web"}):
            for name, deferrable in (("plain", False), ("deferred", True)):
                wait = HttpSensor(task_id=f"{name}_sensor", endpoint="ready", poke_interval=0.2, deferrable=deferrable)
                wait >> HttpOperator(
                    task_id=name,
                    endpoint="orders",
                    data="from {{ task.task_id }}",
                    response_filter=lambda response: response.json()["id"],
                    deferrable=deferrable,
                )
    """)
    play.wait_until("deferred_sensor", "deferred")
    services.web.routes["GET /ready"] = 200, "yes"

    assert play.finish() == "success", play.log("deferred_sensor") + play.log("deferred")
    assert (play.result("plain"), play.result("deferred")) == (7, 7)
    orders = services.web.received("POST /orders")
    assert sorted(order.body.strip(b'"') for order in orders) == [b"from deferred", b"from plain"]
    credentials = base64.b64encode(f"ada:{HTTP_PASSWORD}".encode()).decode()
    assert {order.headers["Authorization"] for order in orders} == {f"Basic {credentials}"}


def test_s3_operators_sensors_and_storage_paths(play, services, tmp_path):
    play.start(
        """
        from airflow.providers.amazon.aws.operators import s3
        from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor
        from airflow.sdk import ObjectStoragePath, chain

        LAKE = ObjectStoragePath("s3://lake@pond/")

        @task
        def through_paths(params=None):
            (LAKE / "in/b.txt").write_text("two")
            local = ObjectStoragePath(params["folder"])
            (LAKE / "in").copy(local, recursive=True)
            (local / "a.txt").move(LAKE / "out/a.txt")
            (LAKE / "in/b.txt").copy(LAKE / "out")
            return LAKE / "out"

        @task
        def read(folder):
            texts = {path.name: path.read_text() for path in folder.iterdir()}
            return {"texts": texts, "url": (folder / "a.txt").sign()}

        with DAG(ID, default_args={"aws_conn_id": "lake"}, params={"folder": ""}):
            chain(
                s3.S3CreateBucketOperator(task_id="create", bucket_name="pond"),
                s3.S3CreateObjectOperator(task_id="put", s3_key="s3://pond/in/a.txt", data="one"),
                folder := through_paths(),
                s3.S3ListOperator(task_id="list", bucket="pond"),
                S3KeySensor(task_id="sense", bucket_key="s3://pond/late", deferrable=True, poke_interval=0.2),
            )
            read(folder)
        """,
        conf={"folder": str(tmp_path)},
    )
    until(lambda: {"deferred", "failed"} & set(play.states().values()))
    services.s3.client.put_object(Bucket="pond", Key="late", Body=b"")

    assert play.finish() == "success", [play.log(name) for name, now in play.states().items() if now == "failed"]
    assert play.result("list") == ["in/a.txt", "in/b.txt", "out/a.txt", "out/b.txt"]
    assert [path.name for path in tmp_path.iterdir()] == ["b.txt"]
    read = play.result("read")
    assert read["texts"] == {"a.txt": "one", "b.txt": "two"}
    assert read["url"].startswith(services.s3.endpoint)
    assert httpx.get(read["url"], trust_env=False).text == "one"


def test_a_missing_aws_connection_does_not_become_the_machines_credentials(play, services):
    services.web.routes["GET /ambient/mine"] = 200, "<ListBucketResult/>"
    play.run("""
        from airflow.providers.amazon.aws.operators.s3 import S3ListOperator

        with DAG(ID):
            S3ListOperator(task_id="misspelt", bucket="theirs", aws_conn_id="laek")
            S3ListOperator(task_id="default", bucket="mine")
    """)

    assert play.states() == {"misspelt": "failed", "default": "success"}
    assert "Connection 'laek' is not defined" in play.log("misspelt")
    assert {each.path for each in services.web.requests if each.path.startswith("/ambient")} == {"/ambient/mine"}


def test_mail_on_retry_and_on_failure_beside_the_tasks_own_callback(play, services):
    state = play.run("""
        from airflow.sdk import BaseHook

        with DAG(ID, default_args={"email": "ops@example.com", "retries": 1, "retry_delay": 0}):
            @task
            def leaky():
                raise ValueError("<b>{{ 6 * 7 }} " + BaseHook.get_connection("web").password)

            leaky().operator.on_failure_callback = lambda context: note("called")
            BashOperator(task_id="quiet", bash_command="exit 1", email_on_failure=False, email_on_retry=False)
            BashOperator.partial(task_id="unbuilt", email=["map@example.com"], retries=0).expand_kwargs([{"no": 1}])
    """)

    retry, failure = sorted(services.mail.of("ops@example.com", 2), key=lambda mail: "failed" in mail["Subject"])
    assert state == "failed"
    assert retry["Subject"] == f"Rayflow: {play.dag_id}.leaky will be retried"
    assert failure["Subject"] == f"Rayflow: {play.dag_id}.leaky failed"
    assert "try 2 of 2" in html_of(failure)
    assert "ValueError: &lt;b&gt;{{ 6 * 7 }} ***" in html_of(failure)
    assert play.notes(1) == ["called"]
    assert "takes no argument" in html_of(services.mail.of("map@example.com")[0])


def test_slack_and_smtp_notifiers_and_a_slack_operator(succeed, services):
    hook = "POST /services/T1/B2/hook-secret"
    services.web.routes[hook] = 200, "ok"

    succeed("""
        from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
        from airflow.providers.slack.operators.slack_webhook import SlackWebhookOperator
        from airflow.providers.smtp.notifications.smtp import SmtpNotifier

        with DAG(ID, on_success_callback=SlackWebhookNotifier(slack_webhook_conn_id="slack", text="run: {{ reason }}")):
            SlackWebhookOperator(
                task_id="post",
                slack_webhook_conn_id="slack",
                message="task: {{ ti.task_id }}",
                on_success_callback=SmtpNotifier(to="team@example.com"),
            )
    """)

    until(lambda: len(services.web.received(hook)) == 2, 30)
    assert [each.json()["text"] for each in services.web.received(hook)] == ["task: post", "run: success"]
    assert "post" in services.mail.of("team@example.com")[0]["Subject"]


def test_ssh_and_sftp(play, succeed, services, tmp_path):
    (tmp_path / "up.txt").write_text("cargo")

    succeed(
        """
        from airflow.providers.sftp.operators.sftp import SFTPOperator
        from airflow.providers.sftp.sensors.sftp import SFTPSensor
        from airflow.providers.ssh.operators.ssh import SSHOperator

        def transfer(operation, name):
            paths = {"local_filepath": "{{ params.folder }}/" + name, "remote_filepath": "/there.txt"}
            return SFTPOperator(task_id=operation, ssh_conn_id="files", operation=operation, **paths)

        with DAG(ID, params={"folder": ""}):
            SSHOperator(task_id="command", ssh_conn_id="shell", command="greet {{ ti.task_id }}")
            sensor = SFTPSensor(task_id="sense", sftp_conn_id="files", path="/there.txt")
            transfer("put", "up.txt") >> sensor >> transfer("get", "down.txt")
        """,
        conf={"folder": str(tmp_path)},
    )

    assert base64.b64decode(play.result("command")) == b"ran greet command"
    assert (services.files / "there.txt").read_text() == (tmp_path / "down.txt").read_text() == "cargo"


def test_extra_links_are_stored_even_when_the_task_fails(play):
    play.run("""
        from airflow.providers.amazon.aws.links.batch import BatchJobDetailsLink
        from airflow.sdk import BaseOperatorLink

        class Broken(BaseOperatorLink):
            name = "Broken"

        class Submit(BaseOperator):
            operator_extra_links = (Broken(), BatchJobDetailsLink())

            def execute(self, context):
                BatchJobDetailsLink.persist(context, self, region_name="eu-west-1", aws_partition="aws", job_id="j7")
                raise ValueError("The job failed")

        with DAG(ID):
            Submit(task_id="submit")
    """)

    url = play.server.xcom(play.dag_id, play.run_id, "submit", "_link_Batch Job Details")
    assert url == "https://console.aws.amazon.com/batch/home?region=eu-west-1#jobs/detail/j7"
