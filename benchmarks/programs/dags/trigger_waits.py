import bodies
from airflow.sdk import DAG, BaseOperator, task
from sleeping import SleepingTrigger


class Wait(BaseOperator):
    def __init__(self, index, **kwargs):
        super().__init__(**kwargs)
        self.index = index

    def execute(self, context):
        self.defer(trigger=SleepingTrigger(self.index), method_name="woken")

    def woken(self, context, event):
        return event


@task
def indices(dag_run=None):
    bodies.mark("head")
    return list(range(dag_run.conf["size"]))


with DAG("trigger_waits", schedule=None):
    Wait.partial(task_id="wait").expand(index=indices())
