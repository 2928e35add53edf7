"""The graphs that a shard has in memory: those of its runs, and the last few others that it has used."""

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Iterable

from sqlalchemy import Connection

from rayflow.rules.graph import Graph, Node
from rayflow.spec import DagSpec
from rayflow_storage import dags

_RECENT = 512
_READ_AHEAD = 100


class Graphs:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._alive: weakref.WeakValueDictionary[str, Graph] = weakref.WeakValueDictionary()
        self._recent: OrderedDict[str, Graph] = OrderedDict()
        self._texts: dict[str, str] = {}

    def get(self, digest: str, likely: Iterable[str]) -> Graph:
        """If it must be read, some of the `likely` ones are read with it."""
        if (graph := self._alive.get(digest)) is None:
            if digest not in self._texts:
                others = itertools.islice((each for each in likely if each not in self._alive), _READ_AHEAD)
                self._texts = dags.spec_texts(self._connection, {digest, *others})
            graph = self._alive[digest] = Graph(DagSpec.model_validate_json(self._texts.pop(digest)))
            weakref.finalize(graph, _take_apart, list(graph.nodes.values())).atexit = False
        self._recent[digest] = graph
        self._recent.move_to_end(digest)
        if len(self._recent) > _RECENT:
            self._recent.popitem(last=False)
        return graph


def _take_apart(nodes: list[Node]) -> None:
    """Nodes refer to each other, and a shard collects garbage so seldom that gigabytes of them would pile up."""
    for node in nodes:
        for links in (node.upstream, node.downstream, node.watches, node.watched_by):
            links.clear()
        for scope in node.scopes:
            scope.nodes.clear()
