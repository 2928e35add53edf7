"""What the fields for params give back."""

from datetime import UTC

import pytest

from rayflow.errors import BadInput
from rayflow_ui.web import params
from rayflow_ui.web.forms import Values

SEVERAL = {"type": ["null", "array"], "items": {"enum": ["a", "b"]}}


def field_for(value, schema):
    (found,) = params.fields_for({"p": {"value": value, "schema": schema, "description": None}}, {}, UTC)
    return found


def sent(found, posted):
    return found.read(Values([found.field], {"param-p": posted}, UTC))


def untouched(field):
    """What a browser sends."""
    if field.kind in ("select", "choices"):
        chosen = [each for each in field.options if each in field.initial]
        return chosen or list(field.options)[: field.kind == "select"]
    return [each.replace("\n", "\r\n") for each in field.initial] or [""] * (field.kind != "flag")


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        *((each, {}) for each in (None, True, False, 0, 1.0, 1e-7, "", " a ", "1", "a\nb\n", [], [1], {}, {"a": None})),
        ("", {"type": ["null", "string"]}),
        (None, SEVERAL),
        (["b", "a", "b"], SEVERAL),
        (2.0, {"enum": [1, 2]}),
        ("2024-03-01T09:00:00.5+09:00", {"type": "string", "format": "date-time"}),
        ("{{ ds }}", {"type": "string", "format": "date"}),
        (5, SEVERAL),
        (5, {"type": "string", "format": "date-time"}),
        ([1], {"type": "string"}),
        ("no", {"type": "boolean"}),
    ],
)
def test_a_field_that_is_left_alone_gives_its_value(value, schema):
    found = field_for(value, schema)

    assert repr(sent(found, untouched(found.field))) == repr(value)


@pytest.mark.parametrize(
    ("value", "schema", "typed", "wanted"),
    [
        (1, {}, ["9007199254740993"], 9007199254740993),
        (1, {}, ["-.5"], -0.5),
        ("a", {}, [" 007 "], " 007 "),
        ("a", {"type": ["null", "string"]}, [""], None),
        (["a"], SEVERAL, [], []),
        ({}, {}, ['{"a": [null]}'], {"a": [None]}),
    ],
)
def test_what_is_typed_is_kept(value, schema, typed, wanted):
    assert repr(sent(field_for(value, schema), typed)) == repr(wanted)


@pytest.mark.parametrize("typed", ["x", "nan", "1e999", str(2**64)])
def test_a_number_that_the_api_would_refuse_is_refused(typed):
    with pytest.raises(BadInput):
        sent(field_for(1, {}), [typed])


@pytest.mark.parametrize(("kind", "text", "wanted"), [("boolean", "False", False), ("string", "1", "1")])
def test_a_link_suggests_a_value_of_the_params_type(kind, text, wanted):
    assert params.suggested(text, {"value": None, "schema": {"type": kind}}) == wanted
