"""Layout, windows of a log, and the sharing of live pages."""

import asyncio
import random
from itertools import combinations

import pytest
from sqlalchemy import insert

from rayflow_storage.files import Files
from rayflow_storage.listings.instances import InstanceKey
from rayflow_storage.tables.runs import instance, log_chunk
from rayflow_storage.views import changes, log_windows, progress
from rayflow_storage.views.log_windows import Log, Place
from rayflow_ui.web import live
from rayflow_ui.web.drawing.layout import Item, arrange

KEY = InstanceKey(1, "t", -1)


@pytest.mark.parametrize("seed", range(40))
def test_boxes_never_overlap_and_stay_inside_their_frames(seed):
    chance, items = random.Random(seed), []
    for number in range(30):
        items.append(Item(chance.randrange(100, 200), chance.choice([None, None, *range(min(number, seed % 5))])))
    leaves = sorted(set(range(30)) - {item.parent for item in items})
    edges = {tuple(sorted(chance.sample(leaves, 2))) for _ in range(seed)}

    drawing = arrange(tuple(items), tuple(sorted(edges)))

    boxes = drawing.boxes
    assert drawing.wires.count("M") == len(edges)
    for item, box in zip(items, boxes, strict=True):
        around = type(box)(drawing.width, drawing.height) if item.parent is None else boxes[item.parent]
        assert around.x - 1 <= box.x and box.x + box.width <= around.x + around.width + 1
        assert around.y - 1 <= box.y and box.y + box.height <= around.y + around.height + 1
    for (one, a), (other, b) in combinations(zip(items, boxes, strict=True), 2):
        if one.parent == other.parent:
            assert a.x + a.width < b.x or b.x + b.width < a.x or a.y + a.height < b.y or b.y + b.height < a.y
    if seed % 5 == 0:
        assert all(boxes[source].x < boxes[target].x for source, target in edges)


@pytest.mark.parametrize(("most_lines", "most_bytes"), [(7, 10_000), (1000, 90)])
def test_paging_and_searching_a_log_miss_and_repeat_nothing(database, tmp_path, monkeypatch, most_lines, most_bytes):
    for name, value in {"MAX_LINES": most_lines, "MAX_BYTES": most_bytes, "MAX_HITS": 3, "_PIECES_AT_ONCE": 2}.items():
        monkeypatch.setattr(log_windows, name, value)
    files, lines = Files(str(tmp_path)), [f"Line {n} é" + "." * (n % 13) for n in range(100)]
    with database.write() as connection:
        for piece in range(10):
            text = "".join(f"{line}\n" for line in lines[piece * 10 :][:10])
            files.write(str(piece), [text.encode()])
            stored = {"path": str(piece)} if piece % 2 else {"text": text}
            place = {"try_number": 1, "stream": 1 + piece // 5, "position": piece % 5 * 500, "size": 500}
            connection.execute(insert(log_chunk).values(KEY._asdict() | place | stored))

    with database.read() as connection:
        log = Log(connection, files, KEY, 1)
        back, on, hits = [log.before(most=most_lines)], [log.after(Place())], [log.search("line 1", Place(), 0)]
        while back[0].earlier:
            back.insert(0, log.before(back[0].earlier, most_lines))
        while on[-1].later:
            on.append(log.after(on[-1].later))
        while hits[-1].later:
            hits.append(log.search("line 1", hits[-1].later, 0))
        assert log.size() == 5000

    for windows, wanted in ((back, lines), (on, lines), (hits, [line for line in lines if "Line 1" in line])):
        assert len(windows) > 3
        assert [line.text for window in windows for line in window.lines] == wanted


def test_a_tally_counts_each_of_a_runs_instances_once(database):
    states = ["success", "success", "failed", None]
    rows = [{"run_key": key, "map_index": n, "state": state} for key in (1, 2) for n, state in enumerate(states)]
    with database.write() as connection:
        connection.execute(insert(instance).values(task_id="t", try_number=1, max_tries=0), rows)

    with database.read() as connection:
        assert progress.tallies(connection, 1)["t"].counts == {"success": 2, "failed": 1, "none": 1}


def test_fifty_readers_share_one_drawing_and_no_commit_costs_no_stamp(database, monkeypatch):
    stamps, drawings, pulses, now, take = [], [], [], [0], changes.Pulse.take
    monkeypatch.setattr(live, "stamp", lambda *_: stamps.append(1) or now[0])
    monkeypatch.setattr(changes.Pulse, "take", lambda self: pulses.append(take(self)) or pulses[-1])

    async def is_allowed():
        return True

    async def ticks(count):
        goal = len(pulses) + count
        while len(pulses) < goal:
            await asyncio.sleep(0.01)

    async def watch():
        hub, draw = live.Hub(database), lambda: drawings.append(1) or str(now[0])
        readers = [(await hub.stream("page", changes.Subject(), 60, draw, is_allowed)).body_iterator for _ in range(50)]
        assert {(await anext(each)).data for each in readers} == {"0"}
        await ticks(2)
        del stamps[:], drawings[:]
        await ticks(2)
        assert not drawings and (not stamps or len(set(pulses)) > 1)  # PostgreSQL's pulse is that of all its databases.
        now[0] = 1
        with database.write() as connection:
            connection.execute(insert(log_chunk).values(**KEY._asdict(), try_number=1, stream=1, position=0, size=0))
        assert {(await anext(each)).data for each in readers} == {"1"}
        assert len(drawings) == 1
        for each in readers:
            await each.aclose()

    asyncio.run(asyncio.wait_for(watch(), 30))
