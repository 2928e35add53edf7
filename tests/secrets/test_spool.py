"""Secrets in output that is cut into pieces, or read by a process that never knew them."""

import json
import os
import subprocess
import sys
from shlex import quote
from urllib.parse import quote_plus

from rayflow.sdk.masking import mask_secret, redact
from rayflow_actors.messages import LogPlace
from rayflow_actors.worker import output
from rayflow_actors.worker.output import Spool, sweep
from rayflow_storage.files import Files

PLACE = {"run_key": 1, "task_id": "a", "map_index": -1, "try_number": 1, "stream": 1}
DIES = f"""
import os, sys, pathlib
from rayflow.sdk.masking import mask_secret
from rayflow_actors.messages import LogPlace
from rayflow_actors.worker.output import Spool
spool = Spool(pathlib.Path(sys.argv[1]), None)
spool.capture()
spool.begin(LogPlace(**{PLACE}))
mask_secret("sécret-of-the-dead")
os.write(1, "".join("é" * n + "sécret-of-the-dead" for n in range(120)).encode())
os._exit(1)
"""


def test_a_dead_workers_secret_is_found_wherever_a_long_line_is_cut(tmp_path, monkeypatch):
    path = tmp_path / "output" / "worker"
    subprocess.run([sys.executable, "-c", DIES, path], timeout=60)
    monkeypatch.setattr(output, "MAX_CHUNK", 201)
    monkeypatch.setattr("rayflow_actors.worker.fingerprints.known_secrets", tuple)

    chunks = Spool(path, Files(str(tmp_path))).salvage()

    assert "".join(chunk.text for chunk in chunks) == "".join("é" * n + "***" for n in range(120))
    assert chunks[0].place == LogPlace(**PLACE)
    assert b"the-dead" not in (path.parent / "worker.masks").read_bytes()
    sweep(path.parent, older_than=60)
    assert len(os.listdir(path.parent)) == 2
    sweep(path.parent)
    assert os.listdir(path.parent) == []


def test_a_secret_is_hidden_however_it_was_escaped():
    secret = "pä's \"w/\\rd"
    mask_secret(json.dumps({"nested": json.dumps({"password": secret})}), "settings")

    for form in (json.dumps(secret), repr(secret.encode()), quote(secret), quote_plus(secret), repr([secret])):
        assert redact(form).strip("b'\"[]") == "***"
