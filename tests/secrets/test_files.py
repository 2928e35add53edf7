"""Export files. Those in recorded/ were written by Airflow 3.4.1."""

import json
from pathlib import Path

import pytest

from rayflow.errors import BadInput
from rayflow.protocol.lookups import StoredConnection, StoredVariable
from rayflow.secrets import files
from rayflow.secrets.documents import MAX_SIZE

RECORDED = Path(__file__).parent / "recorded"
BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize("name", ["connections.json", "connections.yaml", "connections.env", "connections-json.env"])
def test_airflows_connections_are_read_also_as_windows_saves_them(name):
    data = (RECORDED / name).read_bytes()
    api, lake, warehouse = found = files.read_connections(data, name)

    assert api.host == "https://api.invalid"
    assert json.loads(lake.extra) == {"region_name": "eu-west-1", "config_kwargs": {"retries": 3}}
    assert (warehouse.password, warehouse.port, warehouse.schema) == ("p@ss/w#rd 'é'=$x", 5432, "sales")
    assert files.read_connections(b"\xef\xbb\xbf\r\n" + data.replace(b"\n", b" \r\n\r\n"), name.upper()) == found
    assert files.read_connections(files.write_connections(found, name).encode(), name) == found


def test_what_is_written_is_what_airflow_writes():
    for name, options in [("connections.json", {}), ("connections.env", {"as_uris": True})]:
        found = files.read_connections((RECORDED / name).read_bytes(), name)
        assert files.write_connections(found, name, **options).strip() == (RECORDED / name).read_text().strip()


def test_airflows_variables_are_read():
    found = {each.key: each for each in files.read_variables((RECORDED / "variables.json").read_bytes(), "v.json")}

    assert found["described"] == StoredVariable(key="described", value="two\nlines", description="Has a description")
    assert [found[key].value for key in ("nothing", "number", "quoted")] == ["null", "12", '"12"']
    assert json.loads(found["settings"].value) == {"a": [1, 2], "password": "hunter22"}


@pytest.mark.parametrize("name", ["v.json", "v.yml", "v.env"])
def test_variables_come_back_to_the_letter(name):
    values = ["", " a #b ", "no", "null", "1.10", '{"value": 1}', "'\"\\n\n\r$HOME ${HOME} é\u2028", "ends\\"]
    variables = [StoredVariable(key=str(number), value=value) for number, value in enumerate(values)]

    assert files.read_variables(files.write_variables(variables, name).encode(), name) == variables


def test_files_that_people_type_mean_what_they_say():
    typed = b"""
    a: &base {conn_type: postgresql, password: 0123, login: no, port: '1', extra_dejson: {verify: False, n: 2}}
    b: {<<: *base, password: 1.10}
    """
    a, b = files.read_connections(typed, "c.yaml")
    env = files.read_connections(b"# Ours\nexport AIRFLOW_CONN_DB = 'http://host' # Why\n", ".env")

    assert (a.conn_type, a.password, a.login, a.port) == ("postgres", "0123", "no", 1)
    assert (b.password, b.extra) == ("1.10", '{"verify": false, "n": 2}')
    assert env == [StoredConnection(conn_id="db", conn_type="http", host="host", schema="")]


def test_an_env_file_may_have_comments_long_values_and_both_kinds():
    typed = b"""
    AIRFLOW_VAR_REGION=eu#1  # The default.
    AIRFLOW_CONN_DB=postgres://host/db  # Production.
    AIRFLOW_VAR_KEY="BEGIN\r
END"
    AIRFLOW_CONN_API={"conn_type": "http", "password": "a #b"}  # JSON.
    """
    db, api = files.read_connections(typed, ".env")

    assert (db.schema, api.password) == ("db", "a #b")
    assert [(v.key, v.value) for v in files.read_variables(typed, ".env")] == [
        ("region", "eu#1"),
        ("key", "BEGIN\nEND"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("c.json", '{"ok": "http://a", "db": {"pasword": "hidden"}}', "'db'.*'pasword'"),
        ("c.json", '{"db": {"port": "hidden"}}', "'db'.*port"),
        ("c.json", '{"db": {"extra": "hidden"}}', "'db'.*JSON object"),
        ("c.json", '{"db": "a://", "db": "b://"}', "'db' is given twice"),
        ("c.json", '{\n"db": hidden}', "line 2"),
        ("c.yaml", "db:\n  password: *hidden", "line 2"),
        ("c.yaml", "db:\n  password: !hidden", "line 2"),
        ("c.yaml", "db:\n  password: 'hidden", "not valid YAML"),
        ("c.env", "db=postgres://ada:hidden/x@host", "'db'.*percent-encode"),
        *(("c.env", f"db=x://ada:{start}hidden@host/db", "percent-encode") for start in ("2024/", "#", "1?", "a@b/")),
        ("c.env", "a=http://\n\nhidden", "line 3"),
        ("c.env", "db=hidden", "'db'.*neither"),
        ("c.txt", "", "must end in"),
        pytest.param("c.yaml", BOMB, "aliases", id="aliases"),
        pytest.param("c.yaml", "[" * 99 + "]" * 99, "nested", id="deep yaml"),
        pytest.param("c.yaml", "[" * 1_000_000, "nested|not valid", id="endless yaml"),
        pytest.param("c.json", "[" * 1_000_000, "nested", id="deep json"),
        pytest.param("c.json", " " * (MAX_SIZE + 1), "limit", id="large"),
    ],
)
def test_a_bad_entry_is_named_and_not_quoted(name, text, complaint):
    with pytest.raises(BadInput, match=complaint) as raised:
        files.read_connections(text.encode(), name)
    assert "hidden" not in str(raised.value)
