import sys
from contextlib import closing
from types import SimpleNamespace

from rayflow.client import display

DONE = {f"done{number}": {"success": 1} for number in range(100)}
PROGRESS = {
    "state": "running",
    "is_over": False,
    "tasks": DONE | {"train": {"scheduled": 2, "success": 1}},
    "waiting": [{"task_id": "train", "reason": "pool <b>[red]full"}],
}


def test_a_terminal_shows_what_is_at_work_first(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with closing(display.choose("d")) as shown:
        shown.show(PROGRESS)
    text = " ".join(capsys.readouterr().err.split())

    assert "101 of 103 tasks done" in text and "done99" not in text
    assert text.index("2 scheduled, 1 success") < text.index("pool <b>[red]full") < text.index("done0")


def test_a_log_gets_a_line_for_each_change_and_nothing_that_steers_a_terminal(capsys):
    shown = display.choose("d")
    for states in ({"scheduled": 1}, {"scheduled": 1}, {"success": 1}):
        reasons = {"a": "pool \x1b[2J is full"} if "scheduled" in states else {}
        shown.show_rows(display.rows_of("abc", {"b": {None: 1}, "a": states}, reasons))

    assert capsys.readouterr().err.splitlines() == ["a: scheduled (pool \\x1b[2J is full)", "a: success"]


def test_a_notebook_updates_one_output_and_text_stays_text(monkeypatch):
    outputs, updates = [], []
    handle = SimpleNamespace(update=lambda data, raw: updates.append(data))
    ipython = SimpleNamespace(
        get_ipython=lambda: SimpleNamespace(kernel=True), display=lambda data, **_: outputs.append(data) or handle
    )
    for name in ("IPython", "IPython.display"):
        monkeypatch.setitem(sys.modules, name, ipython)
    shown = display.choose("d")
    shown.show(PROGRESS)
    shown.show(PROGRESS | {"state": "failed"})

    assert len(outputs) == 1 and "pool &lt;b&gt;[red]full" in outputs[0]["text/html"]
    assert updates[0]["text/plain"].startswith("d: failed")
