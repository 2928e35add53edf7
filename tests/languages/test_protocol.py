import json
import os
import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import psutil
import pytest

from rayflow import DAG, ProgramOperator, task
from rayflow.loading import load_file
from tests.support.cli import REPOSITORY
from tests.support.operators import SUNDAY, states
from tests.support.processes import is_alive
from tests.support.program import command
from tests.support.wait import until

EXAMPLE = REPOSITORY / "examples/languages/languages.py"


def run_program(source, **arguments):
    with DAG("program", params={"size": 3}) as dag:
        ProgramOperator(task_id="it", command=command(source), **arguments)
    return dag.test(logical_date=SUNDAY, run_conf={"size": 4})


def answers(*questions, **arguments):
    return run_program(f"result([ask(*each, **more) for *each, more in {questions!r}])", **arguments).result("it")


def test_the_example_runs_in_node_and_java(monkeypatch, caplog):
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    monkeypatch.setenv("AIRFLOW_VAR_DISCOUNT_PERCENT", "10")
    monkeypatch.setenv("AIRFLOW_CONN_BILLING", "http://ada:pass-of-billing@billing.test")

    run = load_file(EXAMPLE, EXAMPLE.parent).dags["languages"].test()

    assert run.result("invoice") == {"orders": 2, "cents": 2699 + 900}
    assert run.result("invoice", "title") == "Invoice for Zoë"
    assert run.result("total", "before_discount") == [2999, 1000]
    assert run.get_task_instance("total", 1).state == "skipped"
    assert "Would log in to billing.test with ***" in caplog.text


def test_the_context_is_json():
    ((status, text),) = answers(("GET", "/context", {}))

    noon = "2024-03-10T12:00:00+00:00"
    times = dict.fromkeys(["logical_date", "data_interval_start", "data_interval_end", "ts", "run_after"], noon)
    assert status == 200
    assert json.loads(text) == times | {
        "dag_id": "program",
        "run_id": f"manual__{noon}",
        "task_id": "it",
        "map_index": -1,
        "try_number": 1,
        "max_tries": 0,
        "ds": "2024-03-10",
        "run_type": "manual",
        "params": {"size": 4},
        "conf": {"size": 4},
    }


def test_a_path_picks_from_a_value_and_text_has_no_quotes(monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_LIMITS", '{"rows": [5]}')
    inputs = {
        "a/é": ['say "é"', None],
        "day": "{{ ds }}",
        "odd": {"at": datetime(2024, 1, 2, tzinfo=UTC), "on": date(2024, 1, 2), "sum": Decimal("1.10")},
        "array": np.arange(4).reshape(2, 2),
    }
    as_text = {"Accept": "text/plain"}

    assert answers(
        ("GET", "/inputs/a%2F%C3%A9/0", {}),
        ("GET", "/inputs/a%2Fé/0", as_text),
        ("GET", "/inputs/a%2Fé/1", as_text),
        ("GET", "/inputs/day", as_text),
        ("GET", "/inputs/odd", {}),
        ("GET", "/inputs/array/1/0", {}),
        ("GET", "/variables/limits", as_text),
        ("GET", "/variables/limits/rows/0", {}),
        inputs=inputs,
    ) == [
        [200, r'"say \"é\""'],
        [200, 'say "é"'],
        [200, "null"],
        [200, "2024-03-10"],
        [200, '{"at": "2024-01-02T00:00:00+00:00", "on": "2024-01-02", "sum": "1.10"}'],
        [200, "2"],
        [200, '{"rows": [5]}'],
        [200, "5"],
    ]


def test_xcoms_are_read_by_task_key_and_index():
    paths = ["one", "one/return_value/n", "many", "many?map_index=0", "many?map_index=1", "one/other"]
    with DAG("pulling") as dag:
        one = task(lambda: {"n": 1}, task_id="one")()
        many = task(lambda n: n, task_id="many").expand(n=[7])
        source = f"result([ask('GET', '/xcoms/' + path) for path in {paths}])"
        [one, many] >> ProgramOperator(task_id="it", command=command(source))

    found = dag.test().result("it")

    assert [text for _, text in found[:4]] == ['{"n": 1}', "1", "[7]", "7"]
    assert [status for status, _ in found[4:]] == [404, 404]


def test_a_result_can_be_mapped_over_and_split():
    with DAG("onward") as dag:
        both = ProgramOperator(task_id="both", command=command("result({'a': 1, 'b': 2})"), multiple_outputs=True)
        listed = ProgramOperator(task_id="listed", command=command("result([1, 2])"))
        task(lambda n, by: n * by, task_id="times").partial(by=both.output["b"]).expand(n=listed.output)

    assert dag.test().result("times") == [2, 4]


def test_a_bad_request_is_refused_with_its_cause_and_the_program_goes_on():
    cases = [
        (("GET", "/context", {"Authorization": "Bearer wröng"}), 401, "RAYFLOW_TASK_TOKEN"),
        (("GET", "/context", {"Authorization": None}), 401, "RAYFLOW_TASK_TOKEN"),
        (("GET", "/contxt", {}), 400, "no GET /contxt"),
        (("GET", "/inputs/text/0", {}), 404, "nothing at '0'"),
        (("GET", "/inputs/raw", {}), 400, "of type bytes"),
        (("GET", "/inputs/nan", {}), 400, "JSON cannot hold"),
        (("GET", "/variables/none", {}), 404, "'none' is not defined"),
        (("GET", "/connections/none", {}), 404, "'none' is not defined"),
        (("GET", "/xcoms/it?map_index=x", {}), 400, "whole number"),
        (("PUT", "/result", "{", {}), 400, "not JSON"),
        (("PUT", "/result", "[" * 5000, {}), 400, "not JSON"),
        (("PUT", "/result", "1", {"Content_Type": None}), 400, "Content-Type"),
        (("PUT", "/result", {"Content_Length": 2**30}), 413, "268,435,456 bytes"),
        (("PUT", "/result", {"Transfer_Encoding": "chunked"}), 411, "Content-Length"),
        (("POST", "/fail?retry=never", {}), 400, "true or false"),
        (("POST", "/fail?retries=false", {}), 400, "no parameter 'retries'"),
    ]

    found = answers(*(case[0] for case in cases), inputs={"text": "abc", "raw": b"\0", "nan": float("nan")})

    for (question, status, cause), answer in zip(cases, found, strict=True):
        assert answer[0] == status and cause in answer[1], (question, answer)


@pytest.mark.parametrize(
    ("source", "state", "tries", "error"),
    [
        ("result(1); print('oh no'); sys.exit(3)", "failed", 2, "exited with code 3. Its last line: oh no"),
        ("os.kill(os.getpid(), 9)", "failed", 2, "ended by signal 9"),
        ("ask('POST', '/mask', 'key-of-it'); print('bad key-of-it'); sys.exit(1)", "failed", 2, "line: bad ***"),
        ("ask('POST', '/fail', 'no rows')", "failed", 2, "no rows"),
        ("ask('POST', '/fail?retry=false', 'bad file'); sys.exit(1)", "failed", 1, "bad file"),
        ("ask('POST', '/skip', 'holiday')", "skipped", 1, ""),
        ("ask('POST', '/skip'); sys.exit(1)", "failed", 2, "exited with code 1"),
        ("print('no result')", "success", 1, ""),
    ],
)
def test_what_it_reports_and_its_exit_code_decide(source, state, tries, error):
    run = run_program(source, retries=1)

    instance = run.get_task_instance("it")
    assert (instance.state, instance.try_number, run.result("it")) == (state, tries, None)
    assert error in (instance.error or "")


def test_half_a_value_is_not_stored():
    run = run_program(r"""
        head = "PUT /xcoms/half HTTP/1.0\r\nContent-Type: text/plain\r\nContent-Length: 9\r\nAuthorization: Bearer "
        line = send((head + os.environ["RAYFLOW_TASK_TOKEN"] + "\r\n\r\nhalf").encode())
        line.shutdown(socket.SHUT_WR)
        line.recv(1)
    """)

    assert (run.state, run.result("it", "half")) == ("success", None)


def test_the_socket_is_private_and_nothing_outlasts_the_attempt(caplog):
    run = run_program("""
        path, token = os.environ["RAYFLOW_TASK_SOCKET"], os.environ["RAYFLOW_TASK_TOKEN"]
        ask("POST", "/mask", "from-a-vault")
        print("shown:", token, "from-a-vault")
        result([path, os.stat(os.path.dirname(path)).st_mode & 0o777])
    """)

    path, mode = run.result("it")
    assert mode == 0o700 and not os.path.exists(os.path.dirname(path))
    assert "program-socket" not in {thread.name for thread in threading.enumerate()}
    assert "shown: *** ***" in caplog.text


def test_a_connection_that_a_child_keeps_open_is_cut_and_its_token_opens_no_later_attempt(tmp_path):
    first = f"""
        line = send(b"")
        ask("GET", "/context")  # So the first has been accepted.
        if not os.fork():
            os.close(1), os.close(2)
            line.recv(1)
            open({str(tmp_path / "cut")!r}, "w")
            os._exit(0)
        result(os.environ["RAYFLOW_TASK_TOKEN"])
    """
    second = "result(ask('GET', '/context', Authorization='Bearer ' + os.environ['OLD'])[0])"
    with DAG("tokens") as dag:
        old = ProgramOperator(task_id="first", command=command(first))
        ProgramOperator(task_id="second", command=command(second), env={"OLD": old.output})

    assert dag.test().result("second") == 401
    until((tmp_path / "cut").exists)


def test_a_timeout_ends_the_program_and_its_children(tmp_path):
    # The program sets off the task's alarm itself, once more than a pipe holds has been read from it.
    script = f"sleep 600 & echo $! > {tmp_path}/child; printf %200000s x; kill -ALRM $PPID; wait"
    with DAG("slow") as dag:
        ProgramOperator(task_id="it", command=["sh", "-c", script], execution_timeout=timedelta(seconds=30))

    assert "execution_timeout" in dag.test().get_task_instance("it").error
    child = int((tmp_path / "child").read_text())
    until(lambda: not any(each.pid == child and is_alive(each) for each in psutil.process_iter()))


def test_what_cannot_be_run_is_named():
    with DAG("wrong") as dag:
        ProgramOperator(task_id="absent", command=["no-such-program"])
        ProgramOperator(task_id="nowhere", command=["true"], cwd="/no/such/folder")
        line = task(lambda: "node a.js", task_id="line")()
        ProgramOperator(task_id="computed", command=line)
        with pytest.raises(Exception, match="command is a list"):
            ProgramOperator(task_id="text", command="node a.js")

    run = dag.test()

    assert states(run) == dict.fromkeys(["absent", "nowhere", "computed"], "failed") | {"line": "success"}
    assert "command is a list" in run.get_task_instance("computed").error
    assert "Cannot run no-such-program: No such file" in run.get_task_instance("absent").error
    assert "/no/such/folder is not" in run.get_task_instance("nowhere").error
