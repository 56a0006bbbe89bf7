"""Python's face of training. The C++ tests cover the machinery, and pytorch_test.py the numbers."""

import asyncio

import models
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import eventually, on_threads

import tensorweft as tw

RANDOM = np.random.default_rng(1)
W, V = RANDOM.standard_normal((4, 5), np.float32), RANDOM.standard_normal((5, 3), np.float32)
X, LABELS = RANDOM.standard_normal((7, 4), np.float32), RANDOM.integers(3, size=7)
TWO_LAYERS = models.model(
    [models.node("MatMul", ["x", "w"], "hidden"), models.node("MatMul", ["hidden", "v"], "y")],
    [models.value("x", shape=["batch", 4])],
    [models.value("y", shape=["batch", 3])],
    [models.weight("w", W), models.weight("v", V)],
)


def expected_gradients(x, dy):
    return {"w": x.T @ dy @ V.T, "v": (x @ W).T @ dy}


def cross_entropy(logits, labels):
    """The loss and its gradient."""
    softmax = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    chosen = np.eye(logits.shape[1])[labels]
    return -np.log(softmax[chosen == 1]).mean(), (softmax - chosen) / len(labels)


def assert_all_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert_allclose(actual[name], value, rtol=1e-4, atol=1e-5, err_msg=name)


def test_a_context_gives_each_gradient_on_its_owner(cluster):
    session = tw.Session(TWO_LAYERS, cluster, trainable=True, pins={"hidden": 0, "y": 1})
    dy = RANDOM.standard_normal((7, 3), np.float32)
    with tw.autograd.context() as context:
        (y,) = session.run_async(None, {"x": X})
        context.backward([y], [dy])
        gradients = context.gradients(session)
        assert [worker.contexts for worker in cluster.stats()] == [1, 1]
    assert eventually(lambda: [worker.contexts for worker in cluster.stats()] == [0, 0])
    assert {name: buffer.worker for name, buffer in gradients.items()} == {"w": 0, "v": 1}
    assert_all_close(gradients, expected_gradients(X, dy))
    assert_allclose(session.run(None, {"x": X})[0], X @ W @ V, rtol=1e-5, atol=1e-5)


def test_a_pass_flows_through_two_sessions(cluster):
    head = tw.Session(models.linear(W), cluster, trainable=True, pins={"y": 0})
    tail = tw.Session(models.linear(V), cluster, trainable=True, pins={"y": 1})
    dy = np.ones((7, 3), np.float32)
    with tw.autograd.context() as context:
        (hidden,) = head.run_async(None, {"x": X})
        context.backward(tail.run_async(None, {"x": hidden}), [cluster.put(dy)])
        gradients = {"w": context.gradients(head)["w"], "v": context.gradients(tail)["w"]}
    assert_all_close(gradients, expected_gradients(X, dy))


def test_threads_and_tasks_each_have_their_own_context():
    session = tw.Session(TWO_LAYERS, trainable=True)
    dy = np.ones((7, 3), np.float32)

    async def one_pass(scale):
        with tw.autograd.context() as context:
            await asyncio.sleep(0)  # The other task now enters its context.
            (y,) = session.run_async(None, {"x": X * scale})
            await y
            context.backward([y], [dy])
            assert_all_close(context.gradients(session), expected_gradients(X * scale, dy))
            return context.id

    async def two_passes(scale):
        return await asyncio.gather(one_pass(scale), one_pass(-scale))

    ids = on_threads([1, 2, 3], lambda scale: asyncio.run(two_passes(scale)))
    assert len({one for pair in ids for one in pair}) == 6


def test_misuse_of_a_context_is_an_error():
    session = tw.Session(TWO_LAYERS, trainable=True)
    dy = np.ones((7, 3), np.float32)
    (unrecorded,) = session.run_async(None, {"x": X})
    with tw.autograd.context() as context:
        (y,) = session.run_async(None, {"x": X})
        with pytest.raises(TypeError, match="list of Buffers"):
            context.backward(y, dy)
        with pytest.raises(tw.Error, match="record"):
            context.backward([unrecorded], [dy])
        with pytest.raises(tw.InvalidArgumentError):
            context.backward([y], [])
        with pytest.raises(tw.Error, match=r"\[7,2\]"):
            context.backward([y], [dy[:, :2]])
    with pytest.raises(tw.Error, match="released"):
        context.backward([y], [dy])
    with pytest.raises(tw.Error, match="one pass"), context:
        pass
    with pytest.raises(tw.InvalidArgumentError, match="trainable=True"):
        tw.Session(TWO_LAYERS, freeze="w")


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_step_follows_the_gradient(cluster, replicas):
    trainer = tw.Trainer(TWO_LAYERS, cluster, optimizer=tw.SGD(lr=0.5), replicas=replicas)
    trainer.learning_rate /= 5
    loss, dy = cross_entropy(X @ W @ V, LABELS)
    gradients = expected_gradients(X, dy)
    correct = ((X @ W @ V).argmax(1) == LABELS).sum()
    assert trainer.evaluate({"x": X}, LABELS) == tw.Evaluation(pytest.approx(loss), 7, correct)
    assert_all_close(trainer.gradients({"x": X}, LABELS.tolist()), gradients)
    assert trainer.step({"x": np.asfortranarray(X)}, LABELS) == pytest.approx(loss)
    assert (trainer.steps, trainer.learning_rate) == (1, 0.1)
    expected = {"w": W - 0.1 * gradients["w"], "v": V - 0.1 * gradients["v"]}
    assert_all_close(trainer.parameters(), expected)


@pytest.mark.parametrize("kind", [tw.Trainer, tw.ParallelExecutor])
def test_memory_usage_is_printed_only_on_request(kind, cluster, capfd, monkeypatch):
    monkeypatch.delenv("WEFT_LOG_MEMORY", raising=False)
    kind(TWO_LAYERS, cluster)
    assert capfd.readouterr() == ("", "")
    monkeypatch.setenv("WEFT_LOG_MEMORY", "1")
    kind(TWO_LAYERS, cluster)
    assert [" in use, of " in line for line in capfd.readouterr().err.splitlines()] == [True, True]


def test_parameters_are_copies():
    trainer = tw.Trainer(TWO_LAYERS, loss="mse")
    before = trainer.parameters()
    before["v"][:] = 0
    assert_array_equal(trainer.parameters()["v"], V)
    trainer.step({"x": X}, [[0, 0, 1]] * 7)
    assert_array_equal(before["w"], W)


def test_frozen_parameters_are_listed_and_left_alone():
    listed = tw.list_parameters(TWO_LAYERS, freeze="v*")
    assert [(p.name, p.shape, p.users, p.trainable) for p in listed] == [
        ("w", [4, 5], ["hidden"], True),
        ("v", [5, 3], ["y"], False),
    ]
    assert "v*" in listed[1].reason
    assert list(tw.Trainer(TWO_LAYERS, freeze="v*").parameters()) == ["w"]
    with pytest.raises(tw.InvalidArgumentError, match="nothing"):
        tw.Trainer(TWO_LAYERS, train=["nothing"])


def test_a_checkpoint_resumes_and_an_export_runs(cluster, tmp_path):
    first = tw.Trainer(TWO_LAYERS, optimizer=tw.AdamW())
    with pytest.raises(tw.Error) as missing:
        first.load_checkpoint(tmp_path / "state")
    assert missing.value.code == "NOT_FOUND"
    first.step({"x": X}, LABELS)
    first.save_checkpoint(tmp_path / "state", {"epoch": 3})
    second = tw.Trainer(TWO_LAYERS, cluster, optimizer=tw.AdamW())
    assert second.load_checkpoint(tmp_path / "state") == {"epoch": 3}
    for trainer in first, second:
        trainer.step({"x": X}, LABELS)
    trained = first.parameters()
    assert_all_close(second.parameters(), trained)

    second.export(tmp_path / "trained.onnx")
    (y,) = tw.Session(tmp_path / "trained.onnx").run(None, {"x": X})
    assert_allclose(y, X @ trained["w"] @ trained["v"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("feed", "labels", "cause"),
    [
        (X, None, "labels"),
        (X, LABELS[:3], "labels"),
        (X, LABELS + 3, "label"),
        (X, [[0], [1, 2]], "labels"),
        (X.astype(np.float64), LABELS, "float64"),
        (X * np.float32("nan"), LABELS, "not finite"),
    ],
)
def test_a_bad_batch_changes_nothing(feed, labels, cause):
    trainer = tw.Trainer(TWO_LAYERS)
    with pytest.raises(tw.Error, match=cause):
        trainer.step({"x": feed}, labels)
    assert trainer.steps == 0
    assert_array_equal(trainer.parameters()["w"], W)
    assert trainer.step({"x": X}, LABELS) > 0


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"loss": "hinge"}, tw.InvalidArgumentError, "cross_entropy"),
        ({"optimizer": "sgd"}, TypeError, "SGD"),
        ({"optimizer": tw.SGD(lr=float("nan"))}, tw.InvalidArgumentError, "learning rate"),
        ({"output": "z"}, tw.InvalidArgumentError, '"z"'),
        ({"replicas": 2}, tw.InvalidArgumentError, "replicas"),
        ({"epochs": 2}, TypeError, "epochs"),
    ],
)
def test_a_bad_option_is_named(options, error, cause):
    with pytest.raises(error, match=cause):
        tw.Trainer(TWO_LAYERS, **options)
