"""Every operation, by subject. Filters, options and the fields of answers have the REST API's names."""

from typing import Self

from rayflow.client.subjects import administration, dags, instances, pipelines, runs
from rayflow.client.transport import Transport


class Api:
    """`Api(Http(url, token))` is a server's. A refusal is one of `rayflow.errors`, and a list fetches its pages."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.dags = dags.Dags(transport)
        self.pipelines = pipelines.Pipelines(transport)
        self.runs = runs.Runs(transport)
        self.tasks = instances.Tasks(transport)
        self.xcoms = instances.XComs(transport)
        self.approvals = instances.Approvals(transport)
        self.backfills = runs.Backfills(transport)
        self.assets = runs.Assets(transport)
        self.pools = administration.Pools(transport)
        self.variables = administration.Variables(transport)
        self.connections = administration.Connections(transport)
        self.users = administration.Users(transport)
        self.tokens = administration.Tokens(transport)
        self.teams = administration.Teams(transport)
        self.audit = administration.Audit(transport)
        self.system = administration.System(transport)

    def close(self) -> None:
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
