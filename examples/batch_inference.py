"""Embed batches of rows with a model that each worker loads only once.

Run it with `rayflow run examples/batch_inference.py`, after `pip install torch`. It uses a GPU if the machine that
reads this file has one.
"""

import shutil
from importlib.util import find_spec

import numpy as np

from rayflow import check_metric, dag, keep_warm, task

if find_spec("torch") is None:
    raise ImportError("This example needs PyTorch. Run `pip install torch`.")

GPUS = 1 if shutil.which("nvidia-smi") else 0
FEATURES = 256


@keep_warm
def load_model(width):
    """Its weights are random, so that there is nothing to download. Yours would call `torch.load` here."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"Loading the model onto the {device}")
    torch.manual_seed(0)
    layers = [torch.nn.Linear(FEATURES, width), torch.nn.GELU(), torch.nn.Linear(width, 8)]
    return torch.nn.Sequential(*layers).to(device).eval(), device


@task(scratch=True)  # Quick to make again, so not worth writing to storage.
def read_batches(count=12):
    random = np.random.default_rng(seed=0)
    return [random.standard_normal((500, FEATURES), dtype=np.float32) for _ in range(count)]


@task(warm=True, num_gpus=GPUS, zero_copy=True)
def embed(batch):
    import torch

    model, device = load_model(2048)
    with torch.inference_mode():
        return model(torch.tensor(batch, device=device)).cpu().numpy()


@task
def collect(parts):
    embeddings = np.concatenate(list(parts))
    check_metric("rows", len(embeddings), tolerance=0.2)  # Fails if that is a fifth more or less than usual.
    return embeddings


@dag(schedule=None)
def batch_inference():
    collect(embed.expand(batch=read_batches()))


batch_inference()
