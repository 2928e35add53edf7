"""What tasks hand to each other, and what they print."""

from tests.support.wait import until


def test_large_values_arrive_whole_and_writable(play):
    state = play.run("""
        class Model:
            def __init__(self, weights):
                self.weights = weights

        with DAG(ID):
            @task
            def produce():
                import numpy, pandas, pyarrow
                array = numpy.arange(2_000_000, dtype="float64")
                return array, pandas.DataFrame({"n": array}), pyarrow.table({"n": array}), Model(array[::2].copy())

            @task
            def consume(values):
                import pyarrow.compute
                array, frame, table, model = values
                array /= 2
                frame.loc[0, "n"] = 5
                total = pyarrow.compute.sum(table["n"]).as_py()
                sums = float(array.sum()), float(frame["n"].sum()), total
                return [*sums, isinstance(model, Model), len(model.weights)]

            values = produce()
            consume(values) >> consume.override(task_id="again")(values)
    """)

    total = sum(range(2_000_000))
    assert state == "success"
    assert play.result("consume") == play.result("again") == [total / 2, total + 5, total, True, 1_000_000]


def test_a_value_outlives_the_process_that_made_it(play):
    state = play.run("""
        with DAG(ID):
            @task(isolated=True)
            def produce():
                return os.getpid(), bytes(range(256)) * 4000

            @task(isolated=True)
            def pause():
                pass

            @task
            def consume(value):
                return [value[0] != os.getpid(), value[1] == bytes(range(256)) * 4000]

            value = produce()
            value >> pause() >> consume(value)
    """)

    assert (state, play.result("consume")) == ("success", [True, True])


def test_each_mapped_instance_gets_its_own_item_of_a_large_list(play):
    state = play.run("""
        with DAG(ID):
            @task
            def texts():
                return [str(number) * 1000 for number in range(200)]

            @task
            def first_digits(text, ti=None):
                assert text == str(ti.map_index) * 1000
                return ti.map_index

            @task
            def gather(numbers):
                return list(numbers)

            gather(first_digits.expand(text=texts()))
    """)

    assert (state, play.result("gather")) == ("success", list(range(200)))


def test_mapping_inside_a_mapped_group_gathers_in_order(play):
    state = play.run("""
        with DAG(ID):
            @task
            def count_to(n):
                if n == 3:
                    wait_for()  # So the later item expands first.
                return list(range(n))

            @task
            def label(n, i):
                note(n)
                return f"{n}.{i}"

            @task
            def join(labels):
                (kit.STAGE / f"{ID}.go").touch()
                return "+".join(labels)

            @task_group
            def each(n):
                labels = label.partial(n=n).expand(i=count_to(n))
                return join(labels), labels

            @task
            def gather(joined, labels):
                return [list(joined), list(labels)]

            gather(*each.expand(n=[3, 2]))
    """)

    assert state == "success"
    assert play.result("gather") == [["3.0+3.1+3.2", "2.0+2.1"], ["3.0", "3.1", "3.2", "2.0", "2.1"]]


def test_output_of_python_subprocesses_and_c_is_kept_for_each_try(play):
    state = play.run("""
        with DAG(ID):
            @task(retries=1, retry_delay=timedelta(0))
            def chatty(ti=None):
                import ctypes, logging, subprocess
                print(f"print {ti.try_number}")
                logging.getLogger("mine").info("logging")
                subprocess.run("echo child >&2", shell=True)
                ctypes.CDLL(None).printf(b"from C \\\\0\\n")
                os.write(1, b"odd \\x00\\xff bytes\\n")
                if ti.try_number == 1:
                    raise ValueError("first try \\x00 \\udcff")
                print("x" * 100_000)

            chatty()
    """)

    first, second = play.log("chatty", 1), play.log("chatty", 2)
    assert state == "success"
    assert all(text in first for text in ("print 1", "logging", "child", "from C", "bytes", "ValueError: first try"))
    assert "print 2" in second and "x" * 100_000 in second and "print 1" not in second


def test_a_task_that_crashes_its_worker_keeps_its_last_lines_and_may_retry(play):
    state = play.run("""
        with DAG(ID):
            @task(retries=1, retry_delay=timedelta(0), on_retry_callback=lambda context: note("retrying"))
            def crash(ti=None):
                import ctypes
                print("last words")
                if ti.try_number == 1:
                    ctypes.string_at(0)

            crash()
    """)

    assert state == "success"
    assert "last words" in play.log("crash") and "Segmentation fault" in play.log("crash")
    assert play.notes(1) == ["retrying"]


def test_the_log_of_a_running_task_can_be_read_and_ends_up_whole(play):
    play.start("""
        with DAG(ID):
            @task
            def slow():
                print("before")
                wait_for()
                print("after")

            slow()
    """)
    play.wait_until("slow", "running")
    until(lambda: "before" in play.log("slow"))
    play.open()

    assert play.finish() == "success"
    assert play.log("slow").split() == ["before", "after"]


def test_an_xcom_that_cannot_be_stored_fails_its_task_alone(play):
    play.run("""
        with DAG(ID):
            @task(multiple_outputs=True)
            def long_key():
                return {"k" * 5000: 1}

            @task
            def nul_key(ti=None):
                return ti.xcom_pull(task_ids="a\\0b", key="c\\0d")

            @task
            def fine():
                return 1

            [long_key(), nul_key()] >> fine.override(trigger_rule="all_done")()
    """)

    assert play.states()["long_key"] == "failed" and play.states()["fine"] == "success"


def test_workers_have_no_way_into_the_database(play):
    play.run("""
        with DAG(ID):
            @task
            def look():
                return [sorted(name for name in os.environ if name.startswith("RAYFLOW")), "sqlalchemy" in sys.modules]

            look()
    """)

    names, has_sqlalchemy = play.result("look")
    assert set(names) <= {"RAYFLOW_HOME", "RAYFLOW_STORAGE_URL", "RAYFLOW_WORKER"} and not has_sqlalchemy


def test_a_run_keeps_the_code_that_it_started_with(play):
    source = """
        with DAG(ID, description="{0}"):
            @task
            def hold():
                note("holding")
                wait_for()

            @task(isolated=True)
            def tell():
                return "{0}"

            hold() >> tell()
    """
    play.start(source.format("old"))
    play.notes(1)
    play.write(source.format("new"))
    until(lambda: play.server.wait_for_dag(play.dag_id)["description"] == "new")
    play.open()
    assert (play.finish(), play.result("tell")) == ("success", "old")

    play.run_id = play.server.trigger(play.dag_id)
    assert (play.finish(), play.result("tell")) == ("success", "new")
