"""The flows as Dagster jobs. Each step has a process of its own, as by default."""

import subprocess
import sys

import bodies
import dagster as dg


@dg.op(ins={"after": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing))
def mark(context):
    bodies.mark(context.op_handle.name)


def chain(names):
    last = []
    for name in names:
        last = [mark.alias(name)(last)]


def job(flow, size):
    @dg.op(out=dg.DynamicOut())
    def head():
        bodies.mark("head")
        for index in range(size):
            yield dg.DynamicOutput(index, mapping_key=str(index))

    @dg.op
    def item(index):
        bodies.mark(f"item_{index}")

    @dg.op
    def tail(items):
        bodies.mark("tail")

    @dg.op
    def produce():
        return bodies.produce(size)

    @dg.op
    def consume(array):
        bodies.consume(array, size)

    @dg.job(name=flow)
    def whole():
        match flow:
            case "single":
                chain(["only"])
            case "chain":
                chain(f"step_{index}" for index in range(size))
            case "many_runs":
                chain(bodies.short_chain(size))
            case "fan_out":
                first = mark.alias("head")()
                mark.alias("tail")([mark.alias(f"item_{index}")(first) for index in range(size)])
            case "mapped":
                tail(head().map(item).collect())
            case "pass_array" | "pass_scratch":
                consume(produce())

    return whole


def execute(flow, size):
    instance = dg.DagsterInstance.get()
    # Dagster imports most of itself on demand, and each step would do that again.
    used = [name for name in sys.modules if name.partition(".")[0] in ("dagster", "sqlalchemy", "alembic")]
    processes = {"max_concurrent": 2, "start_method": {"forkserver": {"preload_modules": [*used, "numpy"]}}}
    config = {
        "execution": {"config": {"multiprocess": processes}},
        "loggers": {"console": {"config": {"log_level": "WARNING"}}},
    }
    built = dg.build_reconstructable_job("dagster_driver", "job", (flow, size))
    with dg.execute_job(built, instance, run_config=config, raise_on_error=True) as result:
        assert result.success


def run(flow, size):
    if flow != "many_runs":
        return execute(flow, size)
    dg.DagsterInstance.get()  # Its tables are made once.
    # A process for each run, as Dagster's launcher gives. Runs in threads of one process hang.
    runs = [subprocess.Popen([sys.executable, __file__, str(number)]) for number in range(size)]
    assert {each.wait() for each in runs} == {0}


if __name__ == "__main__":
    if sys.argv[1:]:
        execute("many_runs", int(sys.argv[1]))
    else:
        import driver  # Not in the steps' processes, since it takes over standard output.

        driver.serve(run)
