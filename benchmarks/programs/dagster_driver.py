"""The array flows as a Dagster job. Each step has a process of its own, as by default."""

import bodies
import dagster as dg


@dg.op(config_schema=int)
def produce(context):
    return bodies.produce(context.op_config)


@dg.op(config_schema=int)
def consume(context, array):
    bodies.consume(array, context.op_config)


@dg.job
def pass_array():
    consume(produce())


def run(flow, size):
    processes = {"max_concurrent": 2, "start_method": {"forkserver": {"preload_modules": ["dagster", "numpy"]}}}
    config = {
        "ops": {"produce": {"config": size}, "consume": {"config": size}},
        "execution": {"config": {"multiprocess": processes}},
        "loggers": {"console": {"config": {"log_level": "WARNING"}}},
    }
    job = dg.build_reconstructable_job("dagster_driver", "job")
    with dg.execute_job(job, dg.DagsterInstance.get(), run_config=config, raise_on_error=True) as result:
        assert result.success


def job():
    return pass_array


if __name__ == "__main__":
    import driver  # Not in the steps' processes, since it takes over standard output.

    driver.serve(run)
