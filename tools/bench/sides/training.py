"""Our side of the training benchmarks. Usage: training.py replicas|autograd"""

import sys

import numpy as np

import tensorweft as tw
from tools.bench.sides import graphs, timing

RANDOM = np.random.default_rng(0)


def replicas(cluster: tw.Cluster) -> None:
    model = graphs.mlp([784, 1024, 1024, 10])
    trainer = tw.Trainer(model, cluster, optimizer=tw.SGD(lr=1e-3), replicas=2)
    feeds = {"x": RANDOM.standard_normal((128, 784), np.float32)}
    labels = RANDOM.integers(10, size=128)
    losses: list[float] = []
    seconds = timing.median_seconds(lambda: losses.append(trainer.step(feeds, labels)), 150)
    timing.require(losses[-1] < losses[0], "the loss did not fall")
    timing.report("step", seconds)


def autograd(cluster: tw.Cluster) -> None:
    """As with PyTorch, the logits come to the caller, which works out the loss's gradient."""
    head = tw.Session(graphs.mlp([64, 64], True), cluster, trainable=True, pins={"*": 0})
    tail = tw.Session(graphs.mlp([64, 64, 10]), cluster, trainable=True, pins={"*": 1})
    feeds = {"x": RANDOM.standard_normal((32, 64), np.float32)}
    wanted = np.eye(10, dtype=np.float32)[RANDOM.integers(10, size=32)]

    def one_pass() -> None:
        with tw.autograd.context() as context:
            (hidden,) = head.run_async(None, feeds)
            (logits,) = tail.run_async(None, {"x": hidden})
            odds = np.exp(logits.numpy())
            context.backward([logits], [(odds / odds.sum(1, keepdims=True) - wanted) / 32])
            timing.require(len(context.gradients(head)) == 2, "a gradient is missing")

    timing.report("pass", timing.median_seconds(one_pass, 500))


if __name__ == "__main__":
    with tw.Cluster.local(2, threads=1) as workers:
        {"replicas": replicas, "autograd": autograd}[sys.argv[1]](workers)
