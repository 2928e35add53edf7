import math
import pickle
import sys
import threading
import tracemalloc
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayflow.runtime import values
from rayflow.runtime.tagged_json import TAG
from rayflow.states import TaskInstanceState
from rayflow.testing.world import MemorySpill


def round_trip(value, **options):
    spill = MemorySpill()
    stored = values.encode(value, spill, **options)
    return stored, values.decode(stored, spill), values.plain(stored, spill)


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        ((1, ("a", [2])), [1, ["a", [2]]]),
        ({3, 1}, [1, 3]),
        (frozenset({(1, 2)}), [[1, 2]]),
        (datetime(2024, 3, 10, 1, 2, 3, 4, UTC), "2024-03-10T01:02:03.000004+00:00"),
        (datetime(2024, 3, 10, 12), "2024-03-10T12:00:00"),
        (datetime(2024, 7, 1, tzinfo=ZoneInfo("Europe/Paris")), "2024-07-01T00:00:00+02:00"),
        (date(2024, 2, 29), "2024-02-29"),
        (timedelta(days=-1, microseconds=5), -86399.999995),
        (Decimal("19.90"), "19.90"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (10**30, 10**30),
        ([math.inf, 1.5], ["inf", 1.5]),
        (np.float32(0.5), 0.5),
        (TaskInstanceState.SUCCESS, "success"),
        ({TAG: "tuple", "value": [1]}, {TAG: "tuple", "value": [1]}),
    ],
)
def test_what_airflow_supports_is_json_and_comes_back_equal(value, plain):
    stored, back, shown = round_trip(value)

    assert (stored.format, back, shown) == ("json", value, plain)


def test_nan_and_a_time_zones_name_survive():
    nan, moment = round_trip([math.nan, datetime(2024, 7, 1, tzinfo=ZoneInfo("Europe/Paris"))])[1]

    assert math.isnan(nan)
    assert moment.timezone_name == "Europe/Paris"


@pytest.mark.parametrize("value", [{1: "a", "1": "b"}, "caf\udce9", b"\xff", 1j, pd.Timestamp(1), range(3)])
def test_what_json_would_lose_is_pickled(value):
    stored, back, _ = round_trip(value)

    assert (stored.format, back, type(back)) == ("pickle", value, type(value))


def test_a_list_that_contains_itself_is_pickled():
    value = [1]
    value.append(value)
    back = round_trip(value)[1]

    assert back[1] is back


def test_the_inline_limit_is_exact():
    inline, spilled = (round_trip("x" * (values.INLINE_LIMIT - 2 + extra))[0] for extra in (0, 1))

    assert (inline.path, len(inline.data)) == (None, 32 * 1024)
    assert (spilled.data, spilled.size) == (None, 32 * 1024 + 1)


@pytest.mark.parametrize("rows", [3, 300_000])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("frozen", [False, True])
def test_each_reader_gets_a_writable_array_of_its_own(rows, order, frozen):
    array = np.arange(rows * 2.0).reshape((rows, 2), order=order)
    array.flags.writeable = not frozen
    spill = MemorySpill()
    stored = values.encode(array, spill)

    values.decode(stored, spill)[:] = 0

    assert np.array_equal(values.decode(stored, spill), array)
    assert values.plain(stored, spill) == f"<ndarray float64 of shape ({rows}, 2)>"


def test_data_frames_and_arrow_tables_come_back():
    frame = pd.DataFrame({"n": np.arange(50_000), "text": "x"})
    back, table = round_trip((frame, pa.Table.from_pandas(frame)))[1]
    back.loc[0, "n"] = 7

    assert table.to_pandas().equals(frame)
    assert back["n"].sum() == frame["n"].sum() + 7


class Frames:
    """Keeps frames apart, as the object store does."""

    def write(self, frames, keep="run"):
        self.frames = [memoryview(frame).toreadonly() for frame in frames]
        return "path"

    def read(self, path, start=0, end=None):
        parts, offset = [], 0
        for frame in self.frames:
            parts += filter(len, [frame[max(start - offset, 0) : max(end - offset, 0)]])
            offset += len(frame)
        return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))


def test_a_large_array_is_not_copied_except_into_the_readers_own_memory():
    array, spill = np.ones(2_000_000), Frames()
    tracemalloc.start()
    try:
        back = values.decode(values.encode({"weights": array}, spill), spill)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < array.nbytes * (0.25 if sys.platform == "linux" else 1.25)  # There, that memory is not traced.
    assert np.array_equal(back["weights"], array) and not np.shares_memory(back["weights"], array)


@pytest.mark.parametrize(
    ("value", "back"),
    [
        (list(range(20_000)), None),
        (tuple({"n": (n,)} for n in range(2_000)), None),
        ({n: str(n) for n in range(5_000)}, {str(n): str(n) for n in range(5_000)}),
        ({n: b"x" * 40_000 * n for n in range(4)}, None),
    ],
)
def test_a_large_value_to_expand_over_reads_whole_as_any_other(value, back):
    stored, decoded, plain = round_trip(value, expanded=True)

    assert stored.format == "items"
    assert decoded == (back or value)
    assert plain == round_trip(value)[2]


def test_plain_never_unpickles(monkeypatch):
    spill = MemorySpill()
    stored = [values.encode([b"x" * 40_000], spill, expanded=expanded) for expanded in (False, True)]
    monkeypatch.delattr(pickle, "loads")

    assert [values.plain(each, spill) for each in stored] == ["<list of length 1>"] * 2


def test_a_value_with_no_pickle_is_refused():
    with pytest.raises(TypeError, match="lock"):
        round_trip([threading.Lock()])


_LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.dates()
_KEYS = st.text(max_size=3) | st.just(TAG)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.recursive(_LEAVES, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(_KEYS, inner)))
def test_any_nesting_comes_back_exactly(value):
    assert repr(round_trip(value)[1]) == repr(value)
