"""What the editor's edits and fields make of a document."""

import pytest

from rayflow.documents import reading
from rayflow.errors import BadInput
from rayflow_ui.web.editor import edits
from rayflow_ui.web.editor.canvas import canvas_of
from rayflow_ui.web.editor.fields import Field
from rayflow_ui.web.editor.outline import Outline

FACTORY = """
default: {default_args: {warm: no}}
d:
  params: {big: 9007199254740993, whole: 1.0, "2": b, "1": a, text: "yes"}
  task_groups: {outer: , inner: {parent_group_name: outer, dependencies: a}}
  tasks:
    - {task_id: a, operator: EmptyOperator}
    - {task_id: b, operator: BashOperator, dependencies: &first [a], expand: {env: a.output}, task_group_name: inner}
    - {task_id: c, decorator: task, dependencies: *first, x: "+a['key']", y: a.output}
"""
AIRFLOWS = """
$schema: https://airflow.apache.org/schemas/dag/1
templates: {late: {needs: [a], uses: BashOperator}}
tasks:
  - {id: a}
  - {id: b, extends: late, with: {env: {A: {$x: a}, B: {$x: {task: a, key: k}}, C: {$const: {$x: a}}}}}
"""


def changed(text, edit):
    outline = Outline(text, "d")
    edit(outline, outline.steps)
    return Outline(reading.to_yaml(outline.document), "d")


def wires(outline):
    return {(each.source, each.target) for each in canvas_of(outline).wires}


def test_an_edit_leaves_all_else_as_it_was():
    after = changed(FACTORY, lambda outline, steps: edits.connect(outline, steps["b"], steps["c"]))

    expected = Outline(FACTORY, "d").document
    expected["tasks"][2]["dependencies"] = ["a", "b"]
    assert repr(after.document) == repr(expected)
    assert type(after.document["default_args"]["warm"]) is reading.Word
    assert type(after.document["params"]["text"]) is str


def test_a_new_name_reaches_all_that_refers_to_the_task():
    after = changed(FACTORY, lambda outline, steps: edits.rename(outline, steps["a"], "z"))
    assert wires(after) == {("z", "inner"), ("z", "b"), ("z", "c")}
    assert after.steps["b"].config["expand"] == {"env": "z.output"}
    assert [after.steps["c"].config[key] for key in "xy"] == ["+z['key']", "a.output"]

    after = changed(FACTORY, lambda outline, steps: edits.rename(outline, steps["outer"], "z"))
    assert list(after.document["task_groups"]) == ["z", "inner"] and after.parent(after.steps["inner"]) == "z"

    after = changed(AIRFLOWS, lambda outline, steps: edits.rename(outline, steps["a"], "z"))
    assert after.after(after.steps["b"]) == ["z"]
    env = after.steps["b"].config["with"]["env"]
    assert env == {"A": {"$x": "z"}, "B": {"$x": {"task": "z", "key": "k"}}, "C": {"$const": {"$x": "a"}}}


@pytest.mark.parametrize("name", ["", "b", "outer"])
def test_a_name_that_is_empty_or_taken_is_refused(name):
    with pytest.raises(BadInput):
        changed(FACTORY, lambda outline, steps: edits.rename(outline, steps["a"], name))


def test_removal_takes_the_edges_and_leaves_a_groups_members():
    assert wires(changed(FACTORY, lambda outline, steps: edits.remove(outline, steps["a"]))) == set()
    after = changed(FACTORY, lambda outline, steps: edits.remove(outline, steps["inner"]))
    assert after.parent(after.steps["b"]) == "outer"


def test_what_a_template_gives_is_drawn_and_can_be_overridden():
    after = changed(AIRFLOWS, lambda outline, steps: edits.disconnect(outline, "a", steps["b"]))
    assert after.after(after.steps["b"]) == [] and after.operator_of(after.steps["b"]) == "BashOperator"
    after = changed(AIRFLOWS, lambda outline, steps: edits.add(outline, "x.HITLEntryOperator", steps["b"]))
    assert after.document["tasks"][2] == {"id": "hitl_entry", "uses": "x.HITLEntryOperator", "needs": ["b"]}


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("tasks: {a: {dependencies: [b, a, gone, [1]]}, b: {dependencies: a}, c: 3}", 2),
        ("{task_groups: {g: {dependencies: [a]}}, tasks: {a: {task_group_name: g, dependencies: g}}}", 2),
        ("{task_groups: {g: {parent_group_name: h}, h: {parent_group_name: g}}, tasks: {a: {task_group_name: g}}}", 3),
        ("tasks: [{task_id: 1}, {task_id: 1}, {}, null]", 1),
        ("tasks: text", 0),
    ],
)
def test_a_document_with_faults_is_still_drawn(text, nodes):
    assert len(canvas_of(Outline(text, "d")).nodes) == nodes


TEXT, LIST = {"type": "string"}, {"type": "array"}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (TEXT, "007", "007"),
        (TEXT, '"a": [b] # c ', '"a": [b] # c '),
        (TEXT, "{$t: a}", {"$t": "a"}),
        (TEXT, "  ", None),
        ({"type": "integer"}, " 3 ", 3),
        ({"type": "integer"}, "three", "three"),
        ({"type": "boolean"}, "no", False),
        ({"type": ["string", "number"]}, "90", 90),
        ({"type": ["string", "number"]}, '"90"', "90"),
        ({"type": ["string", "array", "object"]}, "*/5 * * * *", "*/5 * * * *"),
        (LIST, "a, b", ["a", "b"]),
        (LIST, "[a", "[a"),
        ({"anyOf": [TEXT, LIST]}, "a, b", "a, b"),
        ({"anyOf": [TEXT, {"type": "object", "required": ["__type__"]}]}, "a: b", "a: b"),
        ({}, "a: [1]", {"a": [1]}),
        ({}, "{{ ds }}", "{{ ds }}"),
    ],
)
def test_a_fields_text_is_read_as_its_argument_takes_it(schema, text, value):
    field = Field(("x",), schema, value)

    assert repr(field.read(text)) == repr(value) == repr(field.read(field.text))
