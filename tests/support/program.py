"""A task's program, for tests: `command(source)` runs Python that has `ask` and nothing of Rayflow's."""

import sys
import textwrap

CLIENT = r"""
import json, os, signal, socket, sys, time

def send(data):
    line = socket.socket(socket.AF_UNIX)
    line.connect(os.environ["RAYFLOW_TASK_SOCKET"])
    line.sendall(data)
    return line

def ask(method, path, body="", **headers):
    headers = {"Authorization": "Bearer " + os.environ["RAYFLOW_TASK_TOKEN"], "Content_Type": "application/json",
               "Content_Length": len(body.encode()), **headers}
    head = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items() if value is not None)
    answer = send(f"{method} {path} HTTP/1.0\r\n{head}\r\n{body}".encode()).makefile("rb").read().decode()
    return [int(answer.split()[1]), answer.partition("\r\n\r\n")[2]]

def result(value):
    assert ask("PUT", "/result", json.dumps(value))[0] == 204
"""


def command(source):
    return [sys.executable, "-IS", "-c", "{% raw %}" + CLIENT + textwrap.dedent(source) + "{% endraw %}"]
