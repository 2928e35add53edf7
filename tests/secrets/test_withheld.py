import os
from types import SimpleNamespace

import ray

from rayflow_actors.cluster import Site


def test_a_task_inherits_no_credentials_from_its_node_but_keeps_those_that_it_was_given(monkeypatch, tmp_path):
    given = {"RAYFLOW_API_TOKEN": "own"}
    of_node = {"RAYFLOW_DATABASE_URL": "postgresql://", "rayflow_fernet_key": "key", "OTHER": "stays"}
    monkeypatch.setattr(os, "environ", of_node | given)
    monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(runtime_env={"env_vars": given}))

    Site(None, str(tmp_path), tmp_path, "", {}, False, None).prepare_process()

    assert {name: os.environ[name] for name in of_node | given if name in os.environ} == {"OTHER": "stays", **given}
