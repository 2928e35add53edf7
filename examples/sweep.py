"""Try several learning rates in parallel with PyTorch. A task that is cut off goes on from its last checkpoint.

Run it with `rayflow run examples/sweep.py`, after `pip install torch`. Run it again, and the cache has every result.
Each task takes a quarter of a GPU if the machine that reads this file has one.
"""

import shutil
from importlib.util import find_spec

import numpy as np

from rayflow import dag, log_metrics, task

if find_spec("torch") is None:
    raise ImportError("This example needs PyTorch. Run `pip install torch`.")

GPUS = 0.25 if shutil.which("nvidia-smi") else 0


@task(cache=True)
def prepare(rows=20_000):
    random = np.random.default_rng(seed=0)
    x = random.standard_normal((rows, 16), dtype=np.float32)
    return np.column_stack([x, x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) > 0])


@task(cache=True, num_gpus=GPUS, retries=2, retry_delay=0)
def fit(rows, rate, checkpoint_dir, epochs=8):
    import torch  # In here, so that only this task pays for the import.

    device = "cuda" if torch.cuda.is_available() else "cpu"
    held_out, training = torch.from_numpy(rows).to(device).tensor_split([len(rows) // 10])
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)

    def accuracy():
        with torch.no_grad():
            return ((model(held_out[:, :-1]) > 0) == held_out[:, -1:]).float().mean().item()

    done = 0
    if latest := checkpoint_dir.latest():
        with latest.open("rb") as file:
            saved = torch.load(file, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["epoch"]
        print(f"Going on after epoch {done}")

    for epoch in range(done + 1, epochs + 1):
        for batch in training.split(256):
            loss = torch.nn.functional.binary_cross_entropy_with_logits(model(batch[:, :-1]), batch[:, -1:])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        log_metrics({"loss": loss, "accuracy": accuracy()}, step=epoch)
        with checkpoint_dir.save() as file:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}, file)
    return {"rate": rate, "accuracy": round(accuracy(), 4), "device": device}


@task
def pick_best(results):
    best = max(results, key=lambda result: result["accuracy"])
    log_metrics({"best accuracy": best["accuracy"]})
    return best


@dag(schedule=None)
def sweep():
    pick_best(fit.partial(rows=prepare()).expand(rate=[0.001, 0.01, 0.1]))


sweep()
