"""One of two TensorFlow tasks, between which a graph bounces a tensor over gRPC."""

import os

import tensorflow.compat.v1 as tf

from tools.bench.sides import timing

TASKS = "/job:worker/task:0", "/job:worker/task:1"


def as_written() -> "tf.ConfigProto":
    """An optimiser would remove the transfers."""
    config = tf.ConfigProto()
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def one_way_seconds(target: str, size: int, repeats: int) -> float:
    # Many trips a run spread the cost of the run itself, which is TensorFlow's best case.
    trips = 20 if size <= timing.MIB else 1
    with tf.Graph().as_default(), tf.Session(target, config=as_written()) as session:
        with tf.device(TASKS[0]):
            original = tf.Variable(tf.cast(tf.range(size // 4), tf.float32))
            value = original.read_value()
        for task in [TASKS[1], TASKS[0]] * trips:
            with tf.device(task):
                value = tf.identity(value)
        with tf.device(TASKS[0]):
            last, is_intact = value[-1], tf.reduce_all(tf.equal(value, original))
        session.run(original.initializer)

        facts = tf.RunMetadata()
        options = tf.RunOptions(output_partition_graphs=True)
        timing.require(session.run(is_intact, None, options, facts), "a tensor arrived changed")
        receives = [n for graph in facts.partition_graphs for n in graph.node if n.op == "_Recv"]
        timing.require(len(receives) >= 2 * trips, "TensorFlow removed the transfers")
        return timing.median_seconds(session.make_callable(last), repeats // trips) / (2 * trips)


def main() -> None:
    port, rank = int(os.environ["MASTER_PORT"]), int(os.environ["RANK"])
    cluster = {"worker": [f"127.0.0.1:{port + task}" for task in (0, 1)]}
    server = tf.distribute.Server(cluster, task_index=rank, config=as_written())
    if rank == 1:
        server.join()
    for size, repeats in timing.TRANSFERS.items():
        timing.report(timing.size_name(size), one_way_seconds(server.target, size, repeats))


if __name__ == "__main__":
    main()
