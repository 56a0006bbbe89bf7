"""Gradients and trained weights match PyTorch's, on every arrangement of workers.

It needs the `export` environment.
"""

import copy
import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import tensorweft as tw

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
onnxruntime = pytest.importorskip("onnxruntime")
nn = torch.nn

STEPS = 10
ROWS = 7  # Neither replicas nor micro-batches divide it.
TOLERANCE = 1e-4  # Of the largest value.


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(
            *self.layer(inputs, outputs, 3, stride), nn.ReLU(), *self.layer(outputs, outputs, 3, 1)
        )
        self.skip = nn.Sequential(*self.layer(inputs, outputs, 1, stride) if stride > 1 else ())

    @staticmethod
    def layer(inputs, outputs, size, stride):
        norm = nn.BatchNorm2d(outputs)
        nn.init.normal_(norm.running_mean, std=0.2)
        nn.init.uniform_(norm.running_var, 0.5, 1.5)
        return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), norm

    def forward(self, x):
        return torch.relu(self.body(x) + self.skip(x))


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(input_ids=x, attention_mask=(x != 0).long()).logits


def mlp():
    return nn.Sequential(
        nn.Linear(20, 48), nn.ReLU(), nn.Dropout(), nn.Linear(48, 32), nn.Tanh(), nn.Linear(32, 5)
    )


def resnet():
    stem = *Block.layer(3, 8, 5, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 5)
    return nn.Sequential(*stem, Block(8, 8, 1), Block(8, 16, 2), *head)


def gpt2():
    sizes = {"vocab_size": 61, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 4}
    config = transformers.GPT2Config(**sizes, bos_token_id=1, eos_token_id=1, use_cache=False)
    return Logits(transformers.GPT2LMHeadModel(config))


def bert():
    config = transformers.BertConfig(
        vocab_size=61,
        max_position_embeddings=16,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_labels=5,
        pad_token_id=None,  # ONNX cannot say that one row of a table gets no gradient.
    )
    return Logits(transformers.BertForSequenceClassification(config))


def tokens():
    """Rows end in padding of various lengths."""
    return torch.randint(1, 61, (ROWS, 9)) * (torch.arange(9) < torch.randint(3, 10, (ROWS, 1)))


def next_tokens(x):
    labels = nn.functional.pad(x[:, 1:], (0, 1))
    return labels.masked_fill(labels == 0, -100)


def classes(x):
    return torch.randint(5, (len(x),))


@dataclass(frozen=True)
class Task:
    make: Callable
    inputs: Callable
    labels: Callable
    optimizer: tw.SGD | tw.AdamW
    loss: str = "cross_entropy"
    max_gradient_norm: float | None = None
    dynamo: bool = True


MOMENTUM = tw.SGD(lr=0.05, momentum=0.9, weight_decay=0.01)
# A key's bias has a gradient of zero, and with the usual epsilon Adam would follow rounding errors.
ADAMW = tw.AdamW(lr=0.003, eps=1e-4)


def vectors():
    return torch.randn(ROWS, 20)


def images():
    return torch.randn(ROWS, 3, 24, 24)


TASKS = {
    "mlp": Task(mlp, vectors, classes, tw.AdamW(lr=0.01)),
    "mlp-mse": Task(mlp, vectors, lambda x: x[:, :5].sin(), MOMENTUM, "mse", 0.3, dynamo=False),
    "resnet": Task(resnet, images, classes, MOMENTUM),
    "resnet-legacy": Task(resnet, images, classes, MOMENTUM, dynamo=False),
    "gpt2": Task(gpt2, tokens, next_tokens, ADAMW, max_gradient_norm=1.0),
    "gpt2-legacy": Task(gpt2, tokens, next_tokens, MOMENTUM, dynamo=False),
    "bert": Task(bert, tokens, classes, ADAMW),
}


def export(module, x, path, dynamo):
    """With no folding, so that the initializers are the module's own parameters."""
    if dynamo:
        options = {"optimize": False, "dynamic_shapes": [{0: torch.export.Dim("batch")}]}
    else:
        options = {"do_constant_folding": False, "dynamic_axes": {"x": {0: "batch"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, (x,), path, input_names=["x"], dynamo=dynamo, verbose=False, **options
        )


class Reference:
    """A task's model and batches, and what PyTorch makes of them."""

    def __init__(self, task, path):
        torch.manual_seed(0)
        torch.set_num_threads(1)
        self.task, self.path = task, path
        self.initial = task.make().eval()
        with torch.no_grad():  # Exporters merge equal weights, as fresh biases and scales are.
            for parameter in self.initial.parameters():
                parameter.add_(0.05 * torch.randn_like(parameter))
        self.batches = [(x := task.inputs(), task.labels(x)) for _ in range(STEPS)]
        export(self.initial, self.batches[0][0], path, task.dynamo)

        self.trained = copy.deepcopy(self.initial)
        kind = torch.optim.SGD if isinstance(task.optimizer, tw.SGD) else torch.optim.AdamW
        optimizer = kind(self.trained.parameters(), **vars(task.optimizer))
        self.losses, self.gradients = [], None
        for x, labels in self.batches:
            optimizer.zero_grad()
            loss = self.loss(self.trained(x), labels)
            loss.backward()
            self.losses.append(loss.item())
            self.gradients = self.gradients or {
                name: p.grad.numpy().copy() for name, p in self.trained.named_parameters()
            }
            if task.max_gradient_norm:
                nn.utils.clip_grad_norm_(self.trained.parameters(), task.max_gradient_norm)
            optimizer.step()
        self.weights = {name: p.detach().numpy() for name, p in self.trained.named_parameters()}

    def loss(self, y, labels):
        if self.task.loss == "mse":
            return nn.functional.mse_loss(y, labels)
        return nn.functional.cross_entropy(y.flatten(0, -2), labels.flatten())

    def assert_matches(self, actual, expected):
        """A tied weight may go by either of its names."""
        first = {p: name for name, p in self.initial.named_parameters()}
        names = {
            name: first[p] for name, p in self.initial.named_parameters(remove_duplicate=False)
        }
        assert sorted(names[name] for name in actual) == sorted(expected)
        overall = max(abs(value).max() for value in expected.values())
        for name, value in actual.items():
            wanted = expected[names[name]]
            # What is zero in theory holds only rounding errors, which are of the others' scale.
            largest = max(abs(wanted).max(), overall / 1000)
            assert abs(np.asarray(value) - wanted).max() <= TOLERANCE * largest, name


@pytest.fixture(scope="module", params=TASKS)
def reference(request, tmp_path_factory):
    return Reference(TASKS[request.param], tmp_path_factory.mktemp("model") / "model.onnx")


@pytest.fixture(scope="module")
def workers():
    start = functools.cache(
        lambda count: tw.Cluster.local(count, threads=1, connect_timeout=60, peer_timeout=60)
    )
    yield start
    start.cache_clear()


@pytest.mark.parametrize(("stages", "replicas"), [(1, 1), (2, 1), (1, 2), (2, 2)])
def test_trains_as_pytorch_does(reference, workers, stages, replicas, tmp_path):
    task = reference.task
    trainer = tw.Trainer(
        reference.path,
        workers(stages * replicas),
        replicas=replicas,
        loss=task.loss,
        optimizer=task.optimizer,
        max_gradient_norm=task.max_gradient_norm,
    )
    x, labels = reference.batches[0]
    reference.assert_matches(trainer.gradients({"x": x}, labels), reference.gradients)
    losses = [trainer.step({"x": x}, labels) for x, labels in reference.batches]
    assert losses == pytest.approx(reference.losses, rel=TOLERANCE)
    reference.assert_matches(trainer.parameters(), reference.weights)

    trainer.export(tmp_path / "trained.onnx")
    (y,) = onnxruntime.InferenceSession(tmp_path / "trained.onnx").run(None, {"x": x.numpy()})
    expected = reference.trained(x).detach().numpy()
    assert abs(y - expected).max() <= TOLERANCE * abs(expected).max()


@pytest.mark.parametrize("stages", [1, 2])
def test_a_context_finds_pytorchs_gradients(reference, workers, stages):
    session = tw.Session(reference.path, workers(stages), trainable=True)
    x, labels = reference.batches[0]
    with tw.autograd.context() as context:
        (y,) = session.run_async(None, {"x": x})
        output = torch.from_dlpack(y).requires_grad_()
        reference.loss(output, labels).backward()
        context.backward([y], [output.grad])
        reference.assert_matches(context.gradients(session), reference.gradients)
