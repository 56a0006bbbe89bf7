"""Dropout drops when the model says so, and never in training."""

import models
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorweft as tw

X = np.arange(1, 20001, dtype=np.float32).reshape(-1, 4)
W = np.eye(4, dtype=np.float32)
RATIO = models.weight("ratio", np.array(0.25, np.float32))
TRUE = models.weight("mode", np.array(True))


def dropout(source, output, **attributes):
    return models.node("Dropout", [source, "ratio", "mode"], output, **attributes)


def layer(*, fed, **attributes):
    """y = Dropout(x @ W), with a training_mode that is fed, or else true."""
    return models.model(
        [models.node("MatMul", ["x", "w"], "hidden"), dropout("hidden", "y", **attributes)],
        [models.value("x", shape=["batch", 4]), *([models.value("mode", "bool", [])] * fed)],
        [models.value("y", shape=["batch", 4])],
        [models.weight("w", W), RATIO, *([] if fed else [TRUE])],
    )


def assert_dropped(y, x):
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert_allclose(y[y != 0], x[y != 0] / 0.75, rtol=1e-6)


def test_a_fed_training_mode_decides_each_step(cluster):
    session = tw.Session(layer(fed=True), cluster, pins={"hidden": 0, "y": 1})
    assert_array_equal(session.run(None, {"x": X, "mode": np.array(False)})[0], X)
    assert_dropped(session.run(None, {"x": X, "mode": np.array(True)})[0], X)


def test_a_seed_fixes_the_sequence_of_draws():
    def draws(**attributes):
        session = tw.Session(layer(fed=False, **attributes))
        return [session.run(None, {"x": X})[0].tobytes() for _ in range(2)]

    assert draws(seed=1) == draws(seed=1)
    assert len({*draws(seed=1), *draws(seed=2), *draws(seed=2**40 + 1), *draws(), *draws()}) == 10


@pytest.mark.parametrize("size", [60, X.size])  # The importer evaluates small values itself.
def test_draws_from_a_constant_are_neither_folded_nor_merged(size):
    model = models.model(
        [dropout("c", "a"), dropout("c", "b"), models.node("Sub", ["a", "b"], "y")],
        [],
        [models.value("y")],
        [models.weight("c", X.ravel()[:size]), RATIO, TRUE],
    )
    session = tw.Session(model)
    first, second = (session.run(None, {})[0] for _ in range(2))
    assert first.any()
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("fed", [False, True])
def test_it_is_off_in_a_trainable_session(fed):
    session = tw.Session(layer(fed=fed), trainable=True)
    feeds = {"x": X[:9]} | ({"mode": np.array(True)} if fed else {})
    assert_array_equal(session.run(None, feeds)[0], X[:9])
    with tw.autograd.context() as context:
        (y,) = session.run_async(None, feeds)
        assert_array_equal(y, X[:9])
        context.backward([y], [X[:9]])
        assert_array_equal(context.gradients(session)["w"], X[:9].T @ X[:9])


def test_it_is_off_in_a_trainer_and_on_in_the_export(tmp_path):
    trainer = tw.Trainer(layer(fed=False), loss="mse", optimizer=tw.SGD(lr=0.1))
    assert trainer.step({"x": X}, X) == 0
    trainer.export(tmp_path / "model.onnx")
    assert_dropped(tw.Session(tmp_path / "model.onnx").run(None, {"x": X})[0], X)
