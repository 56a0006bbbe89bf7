"""Exports tiny modules in each of PyTorch's ways into a folder, for exports_test.py."""

import itertools
import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

Inputs = tuple[torch.Tensor, ...]

SIZES = {
    "vocab_size": 23,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 12,
    "use_cache": False,
}


class Mlp(torch.nn.Module):
    """It has buffers that are not parameters, and parameters of one element."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.rand(6))
        self.register_buffer("std", torch.rand(6) + 1)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(6, 8), torch.nn.PReLU(), torch.nn.GELU(), torch.nn.Linear(8, 1)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layers((x - self.mean) / self.std * 0.5)


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask)).logits


def make(kind: str) -> tuple[torch.nn.Module, Inputs]:
    """A new module, and inputs for it."""
    torch.manual_seed(0)
    if kind == "mlp":
        return Mlp(), (torch.randn(2, 6),)
    if kind == "resnet":
        config = transformers.ResNetConfig(
            embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1], layer_type="basic"
        )
        model = transformers.ResNetForImageClassification(config)
        return Logits(model), (torch.randn(2, 3, 16, 16),)
    if kind == "bert":
        config = transformers.BertConfig(**SIZES, intermediate_size=24)
        model = transformers.BertForSequenceClassification(config)
    elif kind == "gpt2":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES))
    else:
        config = transformers.LlamaConfig(**SIZES, intermediate_size=24, tie_word_embeddings=True)
        model = transformers.LlamaForCausalLM(config)
    return Logits(model), (torch.arange(10).reshape(2, 5), torch.tensor([[1] * 5, [1] * 4 + [0]]))


def export(module: torch.nn.Module, inputs: Inputs, path: Path, dynamo: bool, fold: bool) -> None:
    names = ["x", "mask"][: len(inputs)]
    axes = {0: "batch", 1: "sequence"} if len(inputs) == 2 else {0: "batch"}
    options: dict[str, Any]
    if dynamo:
        shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in inputs]
        options = {"optimize": fold, "dynamic_shapes": shapes}
    else:
        options = {"do_constant_folding": fold, "dynamic_axes": dict.fromkeys(names, axes)}
    torch.onnx.export(module.eval(), inputs, path, input_names=names, dynamo=dynamo, **options)


def main() -> None:
    folder = Path(sys.argv[1])
    torch.set_num_threads(1)
    for kind, dynamo in [("resnet", False), ("gpt2", False), ("gpt2", True)]:
        path = folder / f"{kind}-{'dynamo' if dynamo else 'legacy'}-new.onnx"
        export(*make(kind), path, dynamo, fold=dynamo)

    for kind in ["mlp", "resnet", "bert", "gpt2", "llama"]:
        module, inputs = make(kind)
        # As after training, no two are equal.
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point() and not name.endswith("inv_freq"):
                tensor.add_(torch.rand_like(tensor) / 10)
        for dynamo, fold in itertools.product([False, True], repeat=2):
            way = f"{'dynamo' if dynamo else 'legacy'}-{'folded' if fold else 'plain'}"
            export(module, inputs, folder / f"{kind}-{way}.onnx", dynamo, fold)
        named = list(module.named_parameters(remove_duplicate=False))
        parameters = [
            {"names": [name for name, other in named if other is tensor], "size": tensor.numel()}
            for tensor in module.parameters()
        ]
        (folder / f"{kind}.json").write_text(json.dumps(parameters))


if __name__ == "__main__":
    main()
