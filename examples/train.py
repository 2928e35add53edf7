"""Prepare a data set, train several models on it in parallel, and keep the best.

Run it with `rayflow run examples/train.py`.
"""

import numpy as np

from rayflow import dag, task

ROWS, FEATURES = 200_000, 32


@task
def prepare():
    """Make 26 MB of rows: the features, then a label that no straight line can predict."""
    random = np.random.default_rng(seed=0)
    x = random.standard_normal((ROWS, FEATURES), dtype=np.float32)
    label = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + np.abs(x[:, 3]) > 0.8
    return np.column_stack([x, label])  # Large values reach the next tasks through Ray's object store.


@task(num_cpus=1, retries=1)
def fit(rows, width, epochs=6, rate=0.5):
    """Train a network with one hidden layer on nine tenths of the rows, and score it on the rest."""
    held_out, training = np.split(rows, [len(rows) // 10])
    random = np.random.default_rng(seed=width)
    inner = random.standard_normal((FEATURES, width), dtype=np.float32) / FEATURES**0.5
    outer = np.zeros(width, dtype=np.float32)
    bias = np.zeros(width, dtype=np.float32)

    def predict(x):
        hidden = np.maximum(x @ inner + bias, 0)
        return hidden, (1 + np.tanh(hidden @ outer / 2)) / 2

    for epoch in range(1, epochs + 1):
        for batch in np.array_split(training, len(training) // 256):
            x, label = batch[:, :-1], batch[:, -1]
            hidden, chance = predict(x)
            error = (chance - label) / len(batch)
            blame = np.outer(error, outer) * (hidden > 0)
            outer -= rate * hidden.T @ error
            inner -= rate * x.T @ blame
            bias -= rate * blame.sum(axis=0)
        _, chance = predict(held_out[:, :-1])
        accuracy = float(np.mean((chance > 0.5) == held_out[:, -1]))
        print(f"Epoch {epoch}: {accuracy:.1%} right")
    return {"width": width, "accuracy": accuracy}


@task
def pick_best(results):
    best = max(results, key=lambda result: result["accuracy"])
    print(f"The best model has {best['width']} hidden units and is {best['accuracy']:.1%} right")
    return best


@dag(schedule=None)
def train():
    pick_best(fit.partial(rows=prepare()).expand(width=[2, 8, 32, 128]))


train()
