"""One of PyTorch's two ranks. Usage: pytorch.py replicas|autograd|start"""

import atexit
import os
import sys
from typing import Any

import torch
from torch import distributed, nn
from torch.distributed import autograd, rpc

from tools.bench.sides import timing

TAIL = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


def replicas(rank: int) -> None:
    distributed.init_process_group("gloo")
    atexit.register(distributed.destroy_process_group)
    layers = nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)
    # Gradients that are views of the buckets save DDP a copy each way.
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(*layers), gradient_as_bucket_view=True
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    x, labels = torch.randn(64, 784), torch.randint(10, (64,))
    losses = []

    def step() -> None:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    seconds = timing.median_seconds(step, 150)
    timing.require(losses[-1] < losses[0], "the loss did not fall")
    distributed.barrier()
    if rank == 0:
        timing.report("step", seconds)


def run_tail(hidden: Any) -> Any:
    return TAIL(hidden)


def remote_autograd(rank: int) -> None:
    head = nn.Sequential(nn.Linear(64, 64), nn.ReLU())
    x, labels = torch.randn(32, 64), torch.randint(10, (32,))

    def one_pass() -> None:
        with autograd.context() as context:
            logits = rpc.rpc_sync("1", run_tail, (head(x),))
            autograd.backward(context, [nn.functional.cross_entropy(logits, labels)])
            timing.require(len(autograd.get_gradients(context)) == 2, "a gradient is missing")

    rpc.init_rpc(str(rank), rank=rank, world_size=2)
    seconds = timing.median_seconds(one_pass, 500) if rank == 0 else 0
    if rank == 0:
        timing.report("pass", seconds)
    rpc.shutdown()


def start(rank: int) -> None:
    distributed.init_process_group("gloo")
    atexit.register(distributed.destroy_process_group)
    value = torch.ones(1)
    if rank == 0:
        distributed.send(value + 1, 1)
        distributed.recv(value, 1)
        timing.require(value.item() == 4, "the result is wrong")
        timing.report("first result", timing.seconds_since_launch())
    else:
        distributed.recv(value, 0)
        distributed.send(value * value, 0)
    distributed.barrier()


if __name__ == "__main__":
    works = {"replicas": replicas, "autograd": remote_autograd, "start": start}
    works[sys.argv[1]](int(os.environ["RANK"]))
