import bodies

from rayflow import DAG, task


@task
def produce():
    bodies.mark("producer")
    return 7


@task(cache=True, isolated=True)
def square(number):
    bodies.mark("computed")
    return number**2


@task
def consume(squared):
    bodies.mark("consumer")
    assert squared == 49


with DAG("cached", schedule=None):
    consume(square(produce()))
