"""Who goes next within a shard, and how many workers each shard gets."""

import random
from collections import Counter

import pytest

from rayflow.rules.admission import Admission, Gate, Ticket
from rayflow.rules.lanes import Lane
from rayflow.rules.pacing import Pace, is_crowded
from rayflow.rules.placement import Floor, Seat, most
from rayflow.rules.slots import Claim, amounts, impossible, share_out

CPU, GPU = Lane("default"), Lane("gpu")


def drain(admission, lane):
    return [ticket.item for ticket in iter(lambda: admission.take(lane), None)]


def test_dags_of_one_rank_take_turns_and_a_higher_rank_goes_first():
    admission = Admission()
    for dag_id, rank, count in (("big", 1, 4), ("small", 1, 1), ("urgent", 2, 1)):
        for number in range(count):
            admission.offer(Ticket(f"{dag_id}{number}", CPU, rank, dag_id, (number,)))

    assert drain(admission, CPU) == ["urgent0", "big0", "small0", "big1", "big2", "big3"]


def test_a_task_that_waits_for_a_gpu_does_not_use_up_its_dags_limit():
    admission, gate = Admission(), Gate("max_active_tasks", 1)
    admission.offer(Ticket("train", GPU, 1, "dag", (0,), (gate,)))
    admission.offer(Ticket("report", CPU, 1, "dag", (1,), (gate,)))
    assert (drain(admission, CPU), drain(admission, GPU)) == (["report"], [])

    admission.release(gate, "report")
    assert drain(admission, GPU) == ["train"]


@pytest.mark.parametrize("seed", range(50))
def test_gates_are_never_passed_and_never_strand_a_ticket(seed):
    dice, admission = random.Random(seed), Admission()
    gates = [Gate("gate", dice.randint(1, 3)) for _ in range(4)]
    tickets = [
        Ticket(
            n,
            dice.choice([CPU, GPU]),
            dice.randrange(2),
            dice.choice("ab"),
            (n,),
            tuple(dice.sample(gates, dice.randrange(3))),
        )
        for n in range(60)
    ]
    for ticket in tickets:
        admission.offer(ticket)
    waiting, running = set(range(60)), []
    while waiting or running:
        assert running or admission.total(), "Tickets wait though nothing runs."
        move = dice.random()
        if move < 0.05 and waiting:
            admission.withdraw(tickets[waiting.pop()])
        elif move < 0.6 and (ticket := admission.take(dice.choice([CPU, GPU]))):
            waiting.remove(ticket.item)
            running.append(ticket)
        elif running:
            done = running.pop(dice.randrange(len(running)))
            for gate in done.gates:
                admission.release(gate, done.item)
        held = Counter(gate for ticket in running for gate in ticket.gates)
        assert all(count <= gate.limit for gate, count in held.items())


def test_shards_share_evenly_and_the_one_that_has_it_all_must_shrink():
    first, second = Claim({"CPU": 1}, wanted=100, held=16), Claim({"CPU": 1}, wanted=100)
    shares = share_out([first, second], {"CPU": 16})

    assert (shares[first].target, shares[first].must_shrink) == (8, True)
    assert (shares[second].target, shares[second].launch) == (8, 0)


def test_what_small_tasks_free_is_kept_for_a_large_one():
    small, large = Claim({"CPU": 1}, wanted=100, held=3, waiting_since=0), Claim({"CPU": 16}, wanted=1, waiting_since=1)
    shares = share_out([small, large], {"CPU": 16})

    assert (shares[small].launch, shares[small].must_shrink, shares[large].short_of) == (0, True, "CPU")


def test_an_idle_worker_stays_unless_what_it_holds_is_wanted():
    idle, pooled = Claim({"CPU": 1}, held=1), Claim({"CPU": 1, "pool:a": 1}, wanted=9, held=1)

    assert not share_out([idle, pooled], {"CPU": 16, "pool:a": 1})[idle].must_shrink


def test_a_request_must_fit_one_node_not_their_sum():
    nodes = [amounts({"CPU": 4, "GPU": 4}), amounts({"CPU": 64, "GPU": 4})]

    assert impossible(Lane("gpu", num_gpus=8), nodes, {}) == "no node has 8 GPUs"
    assert impossible(Lane("gpu", num_cpus=32, num_gpus=4), nodes, {}) is None


def joining(pace, now, cpus=2):
    """How many new workers the run takes on at this moment."""
    count = 0
    while pace.ask_to_join(now, cpus) is None:
        pace.began(object(), now, must_load=True)
        count += 1
    return count


@pytest.mark.parametrize(("cpus", "workers"), [(2, 4), (8, 16)])
def test_a_large_run_begins_with_two_workers_for_each_cpu(cpus, workers):
    assert joining(Pace(tasks=1000), now=0, cpus=cpus) == workers


@pytest.mark.parametrize(
    ("seconds", "joined"),
    [([0.002] * 500, 0), ([0.002] * 500 + [0.03] * 4, 0), ([0.021] * 50, 5)],
    ids=["brief", "a hiccup", "waiting"],
)
def test_a_worker_joins_for_each_time_that_attempts_have_waited_as_long_as_it_loads(seconds, joined):
    pace = Pace(tasks=1000)
    joining(pace, now=0)
    for attempt, taken in enumerate(seconds):
        pace.began(attempt, now=0, must_load=False)
        pace.ended(attempt, now=taken)

    assert joining(pace, now=0) == joined


def test_waiting_while_there_was_room_lets_nobody_join():
    pace = Pace(tasks=1000)
    pace.began("extract", now=0, must_load=True)
    pace.ended("extract", now=10)

    assert joining(pace, now=10) == 4


def test_attempts_that_do_not_end_let_ever_more_workers_join():
    pace = Pace(tasks=1000)
    joining(pace, now=0)

    assert 0 < pace.ask_to_join(now=0, cpus=2) < 0.2
    assert 4 < joining(pace, now=0.5) < joining(pace, now=1) < joining(pace, now=1.5)


def test_what_the_nodes_cannot_hold_is_not_kept_for_a_lane():
    rare, common = Claim({"GPU": 1}, wanted=9, most=(2, "GPU")), Claim({"GPU": 1}, wanted=9)
    shares = share_out([rare, common], {"GPU": 8})

    assert (shares[rare].launch, shares[common].launch) == (2, 6)


def test_free_gpus_on_different_nodes_or_cards_do_not_add_up():
    two, one, half = amounts({"GPU": 2}), amounts({"GPU": 1}), amounts({"GPU": 0.5})
    halves = [(half, Seat("b", gpus=(gpu,))) for gpu in "01"]
    floor = Floor({"a": two, "b": two}, [(one, Seat("a", gpus=("0",))), *halves])

    assert (floor.book(two), floor.book(one), floor.book(one)) == (None, "a", None)
    assert floor.nearest(one) == ("b", ["GPU"])
    assert floor.book(half) == "b"
    floor.keep("b", ["GPU"])
    assert floor.book(half) is None
    assert most(amounts({"GPU": 0.6}), [two, two]) == (4, "GPU")


@pytest.mark.parametrize(
    ("queued", "ages", "waits"),
    [
        (100, [0.001, 0.002, 0.003, 60], True),
        (0, [0.001, 0.002, 0.003], False),
        (100, [0.001, 0.002], False),
        (100, [0.001, 0.002, 60, 60, 60], False),
    ],
    ids=["a crowd", "nothing queues", "a core would be idle", "the others take long"],
)
def test_a_report_waits_for_others_only_in_a_crowd_of_brief_tasks(queued, ages, waits):
    assert is_crowded(queued, (1000 - age for age in ages), now=1000, cpus=2) is waits
