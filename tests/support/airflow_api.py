"""A stand-in for what `rayflow import-airflow` reads of Airflow 3's REST API."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote

TOKEN, PASSWORD = "token-of-airflow", "password-of-airflow"


def day(number):
    return datetime(2024, 1, 1, tzinfo=UTC) + timedelta(number - 1)


def run_id(number):
    return f"scheduled__{day(number).isoformat()}"


class AirflowApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.dags, self.variables, self.connections, self.pools = {}, [], [], []
        self.scheduler, self.page_limit, self.has_cursors = "unhealthy", 3, True
        self.refusals = {}  # By the end of a path: statuses to answer with, one at a time.
        self.asked = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def add_dag(self, dag_id, tasks, is_paused=False):
        self.dags[dag_id] = {"dag_id": dag_id, "is_paused": is_paused, "tasks": tasks, "runs": {}}

    def put_run(self, dag_id, number, state="success", tasks=None, took=1, **fields):
        """`tasks` has states by task id; a list makes the task mapped. Others succeeded."""
        dag, start = self.dags[dag_id], day(number)
        dates = dict.fromkeys(["run_after", "logical_date", "data_interval_start", "data_interval_end"], start)
        times = {"start_date": start, "end_date": None if state == "running" else start + timedelta(minutes=took)}
        run = {"dag_run_id": run_id(number), "run_type": "scheduled", "state": state, **dates, **times, **fields}
        common = {"dag_run_id": run["dag_run_id"], "run_after": start, "try_number": 1, "max_tries": 0, **times}
        dag["runs"][number] = run, [
            common | {"task_id": task_id, "map_index": index, "state": each}
            for task_id, its in (dict.fromkeys(dag["tasks"], "success") | (tasks or {})).items()
            for index, each in (enumerate(its) if isinstance(its, list) else [(-1, its)])
        ]  # fmt: skip

    def answer(self, path, query):
        match path.split("/")[3:]:
            case ["monitor", "health"]:
                return {"scheduler": {"status": self.scheduler}}
            case ["dags"]:
                return self._page("dags", [dag | {"runs": None} for dag in self.dags.values()], query)
            case ["dags", dag_id, "tasks"]:
                return {"tasks": [{"task_id": each} for each in self.dags[dag_id]["tasks"]], "total_entries": 0}
            case ["dags", dag_id, "dagRuns"]:
                runs = [run for run, _ in self.dags[dag_id]["runs"].values()]
                return self._page("dag_runs", _filtered(runs, query), query, self.has_cursors)
            case ["dags", dag_id, "dagRuns", "~", "taskInstances"]:
                chosen = _filtered([run | {"its": its} for run, its in self.dags[dag_id]["runs"].values()], query)
                return self._page(
                    "task_instances", [one for run in chosen for one in run["its"]], query, self.has_cursors
                )
            case ["variables" | "connections" | "pools" as name]:
                return self._page(name, getattr(self, name), query)

    def _page(self, name, rows, query, has_cursors=False):
        is_by_cursor = has_cursors and "cursor" in query
        start = int(query.get("cursor" if is_by_cursor else "offset", [0])[0] or 0)
        end = start + min(int(query["limit"][0]), self.page_limit)
        if is_by_cursor:  # The total is then capped.
            return {name: rows[start:end], "total_entries": 1, "next_cursor": str(end) if end < len(rows) else None}
        return {name: rows[start:end], "total_entries": len(rows)}


def _filtered(rows, query):
    for name, values in query.items():
        if name in ("state", "run_type"):
            rows = [row for row in rows if row[name] in values]
        elif name.endswith(("_gte", "_lte")):
            field, bound = name[:-4], datetime.fromisoformat(values[0])
            rows = [row for row in rows if (row[field] >= bound if name.endswith("_gte") else row[field] <= bound)]
    return rows[::-1] if query["order_by"][0].startswith("-") else rows


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        login = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (self.path, login["password"]) == ("/auth/token", PASSWORD):
            return self._send(201, {"access_token": TOKEN})
        self._send(401, {"detail": "Invalid credentials"})

    def do_GET(self):
        path, _, query = self.path.partition("?")
        self.server.asked.append(path := unquote(path))
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self._send(401, {"detail": "Not authenticated"})
        for ending, statuses in self.server.refusals.items():
            if statuses and path.endswith(ending):
                return self._send(statuses.pop(), {"detail": "Refused"})
        self._send(200, self.server.answer(path, parse_qs(query, keep_blank_values=True)))

    def _send(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body, default=datetime.isoformat).encode())

    def log_message(self, *_):
        pass
