"""The training example in examples/digits/README.md, unbroken and killed."""

import json
import random
import signal
import subprocess
import time

import numpy as np
import onnxruntime
import pytest

PATIENCE_SECONDS = 300
STEPS = 15 * 45


def command(weft, name):
    return [
        weft,
        *["train", "untrained.onnx", "--data", "train.npz", "--labels", "labels"],
        *["--loss", "cross_entropy", "--optimizer", "adamw", "--lr", "0.003", "--epochs", "15"],
        *["--validation", "test.npz", "--checkpoint", name, "--output", f"{name}.onnx"],
        *["--local", "2", "--json"],
    ]


def finish(words, folder):
    return json.loads(subprocess.check_output(words, cwd=folder, timeout=PATIENCE_SECONDS))


@pytest.fixture(scope="module")
def folder(written_by):
    return written_by("examples/digits/prepare.py")


@pytest.fixture(scope="module", params=[1, 2], ids=["stages", "replicas"])
def unbroken(request, weft, folder):
    """The run's name, its flags and its report."""
    name, flags = f"unbroken{request.param}", ["--replicas", str(request.param)]
    return name, flags, finish(command(weft, name) + flags, folder)


def test_reaches_95_percent_of_held_out_images(folder, unbroken):
    name, _, report = unbroken
    test = np.load(folder / "test.npz")
    session = onnxruntime.InferenceSession(folder / f"{name}.onnx")
    (logits,) = session.run(None, {"images": test["images"]})
    accuracy = np.mean(logits.argmax(axis=1) == test["labels"])
    assert accuracy >= 0.95
    assert report["validation"]["accuracy"] == pytest.approx(accuracy)
    assert report["steps"] == STEPS


def saved_steps(checkpoint):
    manifest = checkpoint / "weft-checkpoint.json"
    return json.loads(manifest.read_text())["steps"] if manifest.exists() else 0


def test_killed_at_random_moments_it_ends_with_the_same_weights(weft, folder, unbroken):
    reference, flags, _ = unbroken
    name = f"killed-{reference}"
    words = [*command(weft, name), *flags, "--checkpoint-every", "7"]
    moments = random.Random(reference)
    # By steps and not by the clock, so that a machine of any speed is killed in mid-run.
    for step in sorted(moments.sample(range(1, STEPS // 2), 3)):
        with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL) as process:
            try:
                deadline = time.monotonic() + PATIENCE_SECONDS
                while saved_steps(folder / name) < step:
                    assert process.poll() is None
                    assert time.monotonic() < deadline
                    time.sleep(0.001)
                time.sleep(moments.uniform(0, 0.02))
            finally:
                process.kill()
        assert process.returncode == -signal.SIGKILL

    assert 0 < finish(words, folder)["resumed_at_step"] < STEPS
    assert (folder / f"{name}.onnx").read_bytes() == (folder / f"{reference}.onnx").read_bytes()
