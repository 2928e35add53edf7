import time

import bodies

from rayflow import DAG, chain, keep_warm, task


@keep_warm
def load_model(megabytes):
    import numpy as np

    weights = np.random.default_rng(0).standard_normal((megabytes * 250, 1000), dtype=np.float32)
    weights @ weights[0]
    return weights


@task
def infer(ti=None, dag_run=None):
    weights = load_model(dag_run.conf["size"])
    start = time.time()
    weights[:100] @ weights[0]
    bodies.mark(ti.task_id, start)


with DAG("inference", schedule=None):
    chain(
        *(infer.override(task_id=f"warm_{step}", warm="model")() for step in range(4)),
        *(infer.override(task_id=f"cold_{step}", isolated=True)() for step in range(4)),
        *(task(bodies.mark, task_id=f"empty_{step}", isolated=True)(f"empty_{step}") for step in range(4)),
    )
