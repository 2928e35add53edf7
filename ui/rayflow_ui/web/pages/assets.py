"""Assets and their lineage."""

from rayflow_ui.operations import assets
from rayflow_ui.operations.views import assets as views
from rayflow_ui.web.drawing.layout import Item, arrange
from rayflow_ui.web.drawing.tasks import Graph, Node, shortened, width_for
from rayflow_ui.web.visit import Page, Visit, link


def every(visit: Visit) -> Page:
    wanted = visit.wanted(assets.AssetFilter, name_pattern=visit.get("q"), order_by=["name"])
    found, rows = views.get_assets_with_events(visit.caller, wanted)
    return Page("assets.html", "Assets", wanted=wanted, found=found, rows=rows)


def one(visit: Visit, asset_id: int) -> Page:
    asset, lineage = assets.get_asset(visit.caller, asset_id), views.get_lineage(visit.caller, asset_id)
    wanted = visit.wanted(assets.EventFilter, asset_id=asset_id, order_by=["-timestamp"], limit=20)
    return Page(
        "asset.html",
        asset.name,
        asset=asset,
        graph=_graph(lineage, asset_id),
        is_cut=lineage.is_cut,
        wanted=wanted,
        found=assets.get_asset_events(visit.caller, wanted),
    )


def _graph(lineage: views.Lineage, middle: int) -> Graph:
    names = list(dict.fromkeys([middle, *(end for edge in lineage.edges for end in edge)]))
    labels = [name if isinstance(name, str) else lineage.assets[name].name for name in names]
    edges = tuple((names.index(source), names.index(target)) for source, target in lineage.edges)
    drawing = arrange(tuple(Item(max(120, width_for(label))) for label in labels), edges)
    nodes = [
        Node(box, shortened(label), "DAG", label, link(name), "dag")
        if isinstance(name, str)
        else Node(
            box, shortened(label), "Asset", label, f"/assets/{name}", "asset", "here" if name == middle else "task"
        )
        for name, label, box in zip(names, labels, drawing.boxes, strict=True)
    ]
    return Graph(drawing, nodes)
