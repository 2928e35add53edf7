from datetime import timedelta

import pytest

from rayflow import DAG, Param
from rayflow import standard as std
from rayflow.protocol.work import Failed, Fired
from rayflow.runtime import values
from tests.support.operators import SUNDAY, attempt


def answered(dag, *options, **params):
    answer = {
        "chosen_options": list(options),
        "params_input": params,
        "responded_at": SUNDAY.isoformat(),
        "responded_by_user": {"id": "1", "name": "admin"},
    }
    fired = Fired(answer=answer) if options else Fired(status="timeout")
    return attempt(dag, "ask", resume=attempt(dag, "ask").resume, fired=fired)


def returned(outcome):
    return values.decode(outcome.xcoms["return_value"], None)


def asking(operator, **options):
    with DAG("people", params={"of_the_dag": 1}) as dag:
        ask = operator(task_id="ask", subject="Ship {{ ds }}?", **options)
        ask >> [std.EmptyOperator(task_id=name) for name in "ab"]
    return dag


def test_the_question_is_rendered_and_notifiers_hear_of_it():
    heard = []
    dag = asking(
        std.HITLOperator,
        options=["x", "y"],
        params={"size": Param(3, type="integer")},
        notifiers=lambda context: heard.append(context["ds"]),
        assigned_users={"id": "1", "name": "admin"},
    )

    approval = attempt(dag, "ask").approval

    assert (approval.subject, approval.options, approval.assigned_users) == ("Ship 2024-03-10?", ("x", "y"), ("admin",))
    assert (list(approval.params), heard) == (["size"], ["2024-03-10"])


def test_the_answer_is_checked_and_returned():
    dag = asking(std.HITLEntryOperator, params={"size": Param(3, type="integer")})

    assert returned(answered(dag, "OK", size=5)) == {
        "chosen_options": ["OK"],
        "params_input": {"size": 5},
        "responded_at": SUNDAY,
        "responded_by_user": {"id": "1", "name": "admin"},
    }
    assert "Invalid param 'size'" in answered(dag, "OK", size="big").error
    assert "must be among" in answered(dag, "Maybe").error


@pytest.mark.parametrize(("choice", "skipped"), [("Approve", []), ("Reject", ["a", "b"])])
def test_a_rejection_skips_what_follows(choice, skipped):
    assert sorted(answered(asking(std.ApprovalOperator), choice).skip) == skipped


def test_a_rejection_may_fail_instead():
    assert isinstance(answered(asking(std.ApprovalOperator, fail_on_reject=True), "Reject"), Failed)


def test_a_choice_may_be_a_branch():
    dag = asking(std.HITLBranchOperator, options=["First", "b"], options_mapping={"First": "a"})

    assert answered(dag, "First").skip == ("b",)


def test_with_no_answer_in_time_the_default_is_taken_or_the_task_fails():
    options = {"options": ["x", "y"], "response_timeout": timedelta(hours=1)}

    assert returned(answered(asking(std.HITLOperator, defaults="y", **options)))["chosen_options"] == ["y"]
    assert "Nobody answered within 1:00:00" in answered(asking(std.HITLOperator, **options)).error
