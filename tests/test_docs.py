"""The manual's examples run, its commands exist, and its links lead somewhere."""

import json
import re
import socket
import sys
import threading
import tomllib
from functools import cache
from types import ModuleType
from unittest.mock import create_autospec
from urllib.parse import unquote, urlsplit

import click
import pytest
import yaml
from markdown_it import MarkdownIt

import rayflow
from rayflow import DAG, BaseSensorOperator, ProgramOperator
from rayflow.client import Client, Run
from rayflow.client.http import Http
from rayflow.documents import may_hold_dags
from rayflow.extensions import discovery
from rayflow.loading import load_file
from rayflow.secrets.files import read_connections
from rayflow.settings import load_settings
from rayflow.standard.hitl import HITLOperator
from rayflow_ui.cli import main
from tests.support.cli import REPOSITORY

PAGES = [REPOSITORY / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "benchmarks/README.md")]
PAGES += sorted(REPOSITORY.glob("docs/*.md"))
ENDINGS = {"python": "py", "py": "py", "yaml": "yaml", "toml": "toml", "json": "json"}
# A command begins a line, or follows a prompt, an operator of the shell, variables or what runs it elsewhere.
COMMAND = re.compile(r"(?:^|\$ |\$\(|[&|;] |scripts/|bin/|node |-- )\s*(?:[A-Z_]+=\S+ )*rayflow ([^\n#&;)']+)", re.M)


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def inline(page, *kinds):
    return [child for token in tokens(page) for child in token.children or () if child.type in kinds]


def fences(page):
    return [token for token in tokens(page) if token.type == "fence"]


def each_page(having=tokens):
    pages = [page for page in PAGES if having(page)]
    return pytest.mark.parametrize("page", pages, ids=[str(page.relative_to(REPOSITORY)) for page in pages])


# Examples


def examples(page):
    return [fence for fence in fences(page) if fence.info in ENDINGS]


def run(dag):
    """Tasks that need a clock, a person, another runtime or a service are built, and then passed over."""
    kinds = {each.task_id: getattr(each, "operator_class", type(each)) for each in dag.tasks}
    passed_over = [
        re.escape(task_id)
        for task_id, kind in kinds.items()
        if issubclass(kind, BaseSensorOperator | HITLOperator | ProgramOperator)
        or kind.__module__.startswith("airflow.providers.")
    ]
    finished = dag.test(mark_success_pattern="|".join(passed_over))
    assert finished.state == "success", [(each.task_id, each.error) for each in finished.get_task_instances("failed")]
    return finished


def submit(dag, *_, **__):
    handle = create_autospec(Run, instance=True)
    handle.wait.return_value, handle.result.side_effect = handle, run(dag).result
    return handle


def refused(function):
    """Only for the test's own thread, since other tests' servers may live on in theirs."""

    def guarded(*arguments, **options):
        assert threading.current_thread() is not threading.main_thread(), f"An example used the network: {arguments}"
        return function(*arguments, **options)

    return guarded


@pytest.fixture
def given(monkeypatch, tmp_path, home):
    """What an example may use without defining it. The client checks each call's signature, and reaches no server."""

    client = create_autospec(Client(Http("http://127.0.0.1:1", "token")))
    client.submit.side_effect = submit
    monkeypatch.setattr(rayflow, "connect", create_autospec(rayflow.connect, return_value=client))
    monkeypatch.setattr(socket, "getaddrinfo", refused(socket.getaddrinfo))
    monkeypatch.setattr(socket.socket, "connect", refused(socket.socket.connect))
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", "postgres://ada:a-password@db.example.com")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # So that what `load_file` adds to the path is undone.
    module = ModuleType("given")
    vars(module).update(DAG=DAG, task=rayflow.task, client=client, TOKEN="token")
    monkeypatch.setitem(sys.modules, "given", module)
    return module


def try_python(path, given):
    path.write_text("from given import *\n" + path.read_text())
    loaded = load_file(path, path.parent)
    for dag in loaded.dags.values():
        run(dag)
    for name, value in vars(loaded.module).items():
        if name.startswith("test_") and not hasattr(given, name):
            value()
        if not (name.startswith("_") or isinstance(value, DAG)):
            setattr(given, name, value)  # For the page's later examples.


def try_yaml(path, given):
    content = path.read_bytes()
    if may_hold_dags(content):
        assert [run(dag) for dag in load_file(path, path.parent).dags.values()]
    elif b"conn_type:" in content:
        assert read_connections(content, path.name)
    else:
        assert yaml.safe_load(content)


def try_toml(path, given):
    if project := tomllib.loads(path.read_text()).get("project"):
        assert project["entry-points"].keys() <= {discovery.PLUGINS, discovery.POLICIES}
    else:
        path.rename("rayflow.toml")
        load_settings()
        path.with_name("rayflow.toml").unlink()


def try_json(path, given):
    assert json.loads(path.read_text())


@each_page(having=examples)
def test_examples_run(page, given, tmp_path):
    for fence in examples(page):
        ending, line = ENDINGS[fence.info], fence.map[0] + 1
        print(f"The example at {page.name}:{line}")
        named = re.match(rf"# ([\w/]+\.{ending})$", fence.content, re.M) if ending != "toml" else None
        path = tmp_path / (named[1] if named else f"{page.stem}_{line}.{ending}".replace("-", "_"))
        path.parent.mkdir(exist_ok=True)
        path.write_text(fence.content)
        {"py": try_python, "yaml": try_yaml, "toml": try_toml, "json": try_json}[ending](path, given)


# Commands


def command_lines(page):
    texts = [fence.content.replace("\\\n", " ") for fence in fences(page) if fence.info not in ENDINGS]
    texts += [span.content for span in inline(page, "code_inline")]
    return [line.split(" | ")[0].strip() for text in texts for line in COMMAND.findall(text)]


def faults_of(line):
    """What the command line would not know in `rayflow LINE`. Arguments may be left out, as prose does."""
    command, words = main, line.split()
    while isinstance(command, click.Group) and words and re.fullmatch("[a-z][a-z-]*", words[0]):
        try:
            _, command, words = command.resolve_command(click.Context(command), words)
        except click.UsageError:
            return [f"rayflow {line}: there is no command {words[0]}"]
    known = {"-h", "--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
    shown = re.findall(r"(?<![^\s\[|])--?[a-z][a-z-]*", " ".join(words))
    return [f"rayflow {line}: there is no option {name}" for name in shown if name not in known]


@each_page(having=command_lines)
def test_commands_and_options_exist(page):
    assert [fault for line in command_lines(page) for fault in faults_of(line)] == []


def test_the_table_of_commands_names_real_ones():
    table = re.search(r"^\| Group .*?\n\n", (REPOSITORY / "docs/cli.md").read_text(), re.M | re.S)[0]
    rows = [[re.findall("`(.*?)`", cell) for cell in row.split("|", 2)[1:]] for row in table.strip().splitlines()[2:]]
    lines = [f"{group} {name}" for groups, names in rows for group in groups or [""] for name in names]

    assert "dags list" in lines
    assert [fault for line in lines for fault in faults_of(line)] == []


@pytest.mark.parametrize("line", ["dag list", "dags lists", "dags list --falling", "run FILE [--dag ID] [-z]"])
def test_a_slip_in_a_command_is_noticed(line):
    assert len(faults_of(line)) == 1


# Links


def anchors(page):
    found = tokens(page)
    headings = (found[at + 1].content for at, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    target = (page.parent / unquote(link.path)).resolve() if link.path else page
    return target.exists() and (not link.fragment or target.suffix != ".md" or link.fragment in anchors(target))


@each_page()
def test_links_resolve(page):
    links = [urlsplit(each.attrs.get("href") or each.attrs["src"]) for each in inline(page, "link_open", "image")]
    broken = [link.geturl() for link in links if not link.scheme and not leads_somewhere(page, link)]

    assert broken == []
