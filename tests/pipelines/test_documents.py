"""From text to a DAG, in this process."""

import json
import re
import sys
import textwrap
from datetime import UTC, datetime, time, timedelta

import jsonschema
import pytest

from rayflow.documents import layouts, may_hold_dags, reading, schemas
from rayflow.documents.allowance import FOR_CODERS, SAFE, Allowance, standard_operators
from rayflow.documents.building import build
from rayflow.documents.faults import InvalidDocument
from rayflow.loading import LoadError, load_file
from rayflow.sdk.compile import to_spec

BASH = "airflow.operators.bash.BashOperator"
AIRFLOWS = "$schema: https://airflow.apache.org/schemas/dag/2026-10-30.json\n"
TYPED = """\
x-quick: &quick {retries: 2, retry_delay: 1m30s}
schedule: 0 3 * * *
timezone: Europe/Oslo
start_date: 2026-01-01
catchup: no
tags: [no, on, 007]
default_args: {owner: data}
task_groups: {late: {dependencies: [first]}}
tasks:
  wait: {<<: *quick, retries: 3, operator: TimeSensor, target_time: 12:30, task_group_name: late}
  first: {operator: airflow.operators.dummy.DummyOperator, outlets: [s3://bucket/a]}
  last: {operator: EmptyOperator, dependencies: [late]}
"""


def sent(text, allowed=SAFE):
    try:
        entry = layouts.only_entry(reading.read(text), "d")
        return build(entry, Allowance(allowed), "/nowhere/d.pipeline", is_sent=True)
    except InvalidDocument as error:
        raise reading.located(error.faults, text) from None


def faults(text, allowed=FOR_CODERS):
    with pytest.raises(InvalidDocument) as raised:
        sent(text, allowed)
    return raised.value.faults


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def load(text, **options):
        (tmp_path / "file.yaml").write_text(textwrap.dedent(text))
        return load_file(tmp_path / "file.yaml", tmp_path, **options).dags

    return load


def test_scalars_mean_what_their_arguments_take():
    dag = sent(TYPED)
    spec, wait = to_spec(dag), dag.get_task("late.wait")

    assert (spec.schedule.earliest, spec.schedule.timezone) == (datetime(2025, 12, 31, 23, tzinfo=UTC), "Europe/Oslo")
    assert (spec.schedule.catchup, spec.tags, spec.owners) == (False, ("007", "no", "on"), ("data",))
    assert (wait.retries, wait.retry_delay) == (3, timedelta(seconds=90))
    assert wait.target_time == time(12, 30)
    assert [(each.task_id, each.upstream) for each in spec.tasks][1:] == [
        ("late.wait", ("first",)),
        ("last", ("late.wait",)),
    ]


def test_the_way_that_a_document_is_saved_changes_nothing():
    data = layouts.only_entry(reading.read(TYPED), "d").config
    forms = [TYPED, "\ufeff" + TYPED.replace("\n", "\r\n"), json.dumps(data, indent="\t"), reading.to_yaml({"d": data})]

    assert len({to_spec(sent(text)).digest() for text in forms}) == 1


def test_yaml_that_is_written_out_reads_back_the_same():
    data = {"a": ["1e3", "007", "12:30", "no", "null", "1_0", "2026-01-01", "two\nlines\n", 1e30, None], "<<": 1}

    assert reading.read(reading.to_yaml(data)).documents == [data]


def test_all_faults_come_at_once_with_their_places():
    found = faults(f"""\
schedule: 61 * * * *
default_args: {{retrys: 1}}
tasks:
  - {{task_id: a, operator: {BASH}, bash_comand: x}}
  - {{task_id: b, operator: {BASH}, bash_command: x, retries: many, env: {{PORT: 80}}}}
  - {{task_id: c, operator: {BASH}, dependencies: [a, z]}}
""")

    assert {(each.line, *each.path) for each in found} == {
        (1, "schedule"),
        (2, "default_args", "retrys"),
        (4, "tasks", 0, "bash_comand"),
        (5, "tasks", 1, "retries"),
        (5, "tasks", 1, "env", "PORT"),
        (6, "tasks", 2, "dependencies", 1),
        (6, "tasks", 2, "bash_command"),
    }


def bomb(levels, item):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {item.replace('#', f'*a{n}')}\n" for n in range(levels))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tasks:\n\ta: {}", "tab"),
        ("tasks: {}\ntasks: {}", "twice"),
        ('{"tasks": {}, "tasks": {}}', "twice"),
        ('{"tasks": [}', "not JSON"),
        ("schedule: */5 * * * *", "needs quotes"),
        ("tasks: {a: {bash_command: {{ ds }}}}", "needs quotes"),
        ("tasks: !!python/object/apply:os.getcwd []", "tag"),
        ("tasks: &a [*a]", "anchor"),
        ('{"tasks": "\\u0000"}', "NUL"),
        ("tasks: []\nparams: {country: no}", "text or a truth value"),
        ("tasks: []\nstart_date: 2026-02-30", "day"),
        ("[]", "mapping"),
        ("other: {tasks: []}", "sent as 'd'"),
        ("tasks: {a: {operator: EmptyOperator, dependencies: [a]}}", "cycle: a >> a"),
        ("task_groups: {g: {dependencies: [a]}}\ntasks: {a: {operator: EmptyOperator, task_group_name: g}}", "cycle"),
        (AIRFLOWS + "templates: {a: {extends: a}}\ntasks: [{id: t, extends: a}]", "without end"),
        pytest.param(bomb(30, "[#, #, #, #, #, #, #, #, #]"), "larger than", id="aliases"),
        pytest.param(bomb(60, "[#]"), "nested", id="deep by aliases"),
        pytest.param("a: " + "[" * 200_000, "nested", id="deep"),
        pytest.param('{"a": ' * 100_000, "nested", id="deep JSON"),
    ],
)
def test_a_bad_document_names_its_cause(text, cause):
    assert cause in faults(text)[0].message


@pytest.mark.parametrize(
    "task",
    [
        "operator: this.Zen",
        "operator: airflow.providers.standard.operators.bash.__main__.X",
        "operator: PythonOperator, python_callable: this.zen",
        "operator: PythonOperator, python_callable: !!python/name:this.zen ''",
        "operator: PythonOperator, python_callable_name: f, python_callable_file: /dev/null",
        "operator: PythonOperator, python_callable_lambda: 'lambda: 1'",
        "decorator: airflow.sdk.task, python_callable: this.zen",
        "operator: EmptyOperator, on_failure_callback: {callback: this.zen}",
        "operator: EmptyOperator, on_failure_callback: airflow.providers.standard.hooks.subprocess.SubprocessHook",
        "operator: EmptyOperator, params: {a: {__type__: this.zen}}",
        "operator: EmptyOperator, params: {a: {__type__: airflow.sdk.Param, pattern: (a+)+$}}",
        "operator: EmptyOperator, runtime_env: {pip: [this]}",
        "operator: EmptyOperator, default_args: {runtime_env: {pip: [this]}}",
        "operator: EmptyOperator, variables_as_arguments: [{variable: a, attribute: owner}]",
        "operator: BashOperator, bash_command: script.sh",
        "operator: BashOperator, bash_command: x, env: {A: script.sh}",
        "operator: BashOperator, bash_command: x, expand: {env: [{A: script.sh}]}",
        "operator: BashOperator, bash_command: x, output_encoding: '{{ var.value.x }}'",
        "operator: PythonOperator, templates_exts: [.py]",
        "operator: ProgramOperator, command: [ls]",
        "operator: rayflow.standard.program.ProgramOperator, command: [ls]",
        "operator: BashOperator, bash_command: '{% include \"x\" %}'",
        "operator: BashOperator, bash_command: '{{ ds.__class__ }}'",
        "operator: BashOperator, bash_command: '{{ conn.db.password }}'",
        "operator: BashOperator, expand: {bash_command: [{__join__: ['{{ v', 'ar.value.x }}']}]}",
    ],
)
def test_a_document_gets_nothing_beyond_its_list(task):
    found = faults(f"tasks: {{t: {{{task}}}}}", ["airflow.providers.*"])

    assert all(each.path[:2] == ("tasks", "t") and len(each.path) > 2 for each in found)
    assert re.search("allowed|only for files|may not|template file|not a full name", found[0].message)
    assert "this" not in sys.modules


def test_the_default_list_runs_no_commands_and_a_list_knows_every_name_of_an_operator():
    text = f"tasks: {{t: {{operator: {BASH}, bash_command: x}}}}"

    assert "allowed" in faults(text, SAFE)[0].message
    assert sent(text, ["airflow.operators.bash_operator.BashOperator"]).task_ids == ["t"]


def test_programs_are_for_those_who_may_submit_code_or_are_allowed_them():
    text = "tasks: {t: {operator: ProgramOperator, command: [ls]}}"

    assert "allowed" in faults(text, SAFE)[0].message
    assert sent(text, FOR_CODERS).task_ids == sent(text, ["ProgramOperator"]).task_ids == ["t"]


def test_a_callbacks_templates_get_the_secrets_that_are_allowed_and_prose_needs_none():
    text = (
        "doc_md: '{{ conn.a }}'\ntasks: []\non_failure_callback: {callback: builtins.print, end: '{{ var.value.a }}'}"
    )

    assert sent(text, ["builtins.print", "var"]).template_secrets == {"var"}
    assert faults(text, ["builtins.print"])[0].path == ("on_failure_callback", "end")


@pytest.mark.parametrize("text", ["{{ ds }} {{ var.json.a }}", "{{{ds: var}|length}}", "{{ '}}' ~ var }}"])
def test_a_secret_is_seen_however_its_tag_is_written(text):
    document = {"tasks": {"t": {"operator": BASH, "bash_command": text}}}

    assert sent(json.dumps(document), FOR_CODERS).template_secrets == {"var"}


def test_a_template_cannot_write_another():
    command = "{% do task.env.update(X='{' ~ '{ 6 * 7 }}') %}{% do task['env'].clear() %}echo $X"
    document = {"tasks": {"t": {"operator": BASH, "bash_command": command, "env": {"X": "kept"}}}}

    assert sent(json.dumps(document), FOR_CODERS).test().result("t") == "kept"


def test_dag_factorys_tags_and_keyed_outputs():
    dag = sent(
        f"""
        schedule: {{datasets: !or [!and [a, b], !join [s3://, c]]}}
        tasks:
          second: {{operator: {BASH}, bash_command: echo $A, env: {{A: 'first.output["return_value"]'}}}}
          first: {{operator: {BASH}, bash_command: echo 1}}
        """,
        FOR_CODERS,
    )

    assert [each.kind for each in (to_spec(dag).schedule.assets, to_spec(dag).schedule.assets.parts[0])] == [
        "any",
        "all",
    ]
    assert dag.test().result("second") == "1"


def test_documentation_is_never_read_from_a_file(tmp_path):
    (tmp_path / "private.md").write_text("hidden")

    assert "hidden" not in to_spec(sent(f"doc_md: {tmp_path}/private.md\ntasks: []")).doc_md


@pytest.mark.parametrize("native", [False, True])
def test_templates_reach_facts_and_nothing_else(native):
    fine = "{{ dag.dag_id }} {{ macros.ds_add(ds, 1) }} {{ logical_date.add(days=2) | ds }} {{ params.get('n') }}"
    fine += (
        " {{ (macros.datetime(2026, 1, 1) + macros.timedelta(1)).day }} {{ ti.xcom_pull(key='k') }} {{ dag_run.conf }}"
    )
    barred = [
        "macros.yaml.dump(1)",
        "macros.json.codecs.open",
        "macros.uuid['os'].getcwd()",
        "task.execute",
        "(task | attr('get_template_env'))()",
        "[dag] | map(attribute='fileloc') | first | length",
        "'{0.fileloc}'.format(dag)",
        "ti.get_template_context()",
        "dag.timezone.from_file",
        "cycler['__init__']['__globals__']",
    ]
    texts = [fine, *(f"x{{{{ {each} }}}}" for each in barred)]
    tasks = {
        f"t{at}": {"operator": BASH, "bash_command": "echo $X", "env": {"X": text}} for at, text in enumerate(texts)
    }
    document = {"tasks": tasks, "params": {"n": 5}, "render_template_as_native_obj": native}

    run = sent(json.dumps(document), FOR_CODERS).test(logical_date=datetime(2026, 3, 1, tzinfo=UTC))

    assert run.result("t0") == "d 2026-03-02 2026-03-03 5 2 None {}"
    assert [
        each for at, each in enumerate(barred) if "unsafe" not in (run.get_task_instance(f"t{at + 1}").error or "")
    ] == []


def test_a_file_has_dag_factorys_defaults_functions_and_mapping(load, tmp_path):
    (tmp_path / "defaults.yml").write_text("default_args: {owner: all, retry_delay_sec: 7}\ntags: [shared]")
    (tmp_path / "steps.py").write_text("def numbers(): return [1, 2]\ndef times(n, by): return n * by")
    dags = load("""
        default: {default_args: {start_date: 2 days, catchup: false}}
        flow:
          schedule: {datasets: "(a & b) | s3://c/d"}
          tasks:
            - {task_id: each, decorator: airflow.decorators.task, python_callable_name: times,
               python_callable_file: steps.py, expand: {n: +numbers}, partial: {by: 10}}
            - {task_id: numbers, operator: PythonOperator,
               python_callable_name: numbers, python_callable_file: steps.py}
        timed:
          schedule: {__type__: airflow.timetables.trigger.CronTriggerTimetable, __args__: [0 1 * * 3], timezone: UTC}
          tasks: {only: {operator: EmptyOperator}}
    """)
    spec = to_spec(dags["flow"])

    assert (spec.owners, spec.tags, spec.tasks[0].retry.delay.seconds) == (("all",), ("shared",), 7)
    assert (spec.schedule.assets.kind, to_spec(dags["timed"]).schedule.summary) == ("any", "0 1 * * 3")
    assert dags["flow"].test().result("each") == [10, 20]


def test_airflows_format_renders_only_what_is_marked(load, tmp_path):
    (tmp_path / "say.txt").write_text("echo {{ dag.dag_id }} $A $B")
    dag = load(
        AIRFLOWS
        + textwrap.dedent(f"""
        dag_id: native
        templates: {{shell: {{uses: {BASH}, retry_delay: PT2M}}}}
        tasks:
          - id: second
            extends: shell
            with: {{bash_command: {{$t: {{$f: say.txt}}}}, env: {{A: {{$x: first}}, B: "{{{{ ds }}}}"}}}}
          - {{id: first, extends: [shell], with: {{bash_command: "echo '{{{{ 1 }}}}'"}}}}
          - {{id: end, needs: [second]}}
        """)
    )["native"]

    assert dag.get_task("first").retry_delay == timedelta(minutes=2)
    assert dag.test().result("second") == "native {{ 1 }} {{ ds }}"


def test_other_yaml_is_no_dag_and_a_files_fault_has_its_line(load):
    assert not may_hold_dags(b"spec:\n  tasks:\n    - when: [{operator: in}]\n{{ broken")
    assert load("- {tasks: [{operator: a.b}]}") == {}
    with pytest.raises(LoadError, match=r"d\.tasks\.t\.operator.*allowed") as raised:
        load(f"d:\n  tasks:\n    t:\n      operator: {BASH}", allowed=SAFE)
    assert raised.value.line == 4


def test_the_schemas_are_valid_and_agree_with_the_checks():
    validator = jsonschema.Draft202012Validator(schemas.document_schema())
    described = {
        name: schemas.describe_operator(name, Allowance(None).operator(name)) for name in standard_operators().values()
    }
    for schema in (validator.schema, *(each["arguments"] for each in described.values())):
        validator.check_schema(schema)
    required = {each["label"]: each["arguments"]["required"] for each in described.values()}

    validator.validate(reading.read(TYPED.replace("catchup: no", "")).documents[0])
    assert not validator.is_valid({"tasks": [{"task_id": "a", "operator": BASH, "retries": "many"}]})
    assert (required["BashOperator"], required["ApprovalOperator"]) == (["bash_command"], ["subject"])
