"""Loads each architecture: with its published weights, or tiny and with random ones."""

from typing import Any

import torch
import transformers

_TOKENS = {"vocab_size": 512, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_ENCODER = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
}


def _random(kind: Any, **config: Any) -> torch.nn.Module:
    torch.manual_seed(0)
    model = kind(kind.config_class(**config))
    # The exporters drop biases of zero, and the usual small weights would hide a wrong attention.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model


def bert(tiny: bool) -> torch.nn.Module:
    kind = transformers.BertModel
    if tiny:
        return _random(kind, **_ENCODER, **_TOKENS)
    return kind.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")


def gpt2(tiny: bool) -> torch.nn.Module:
    kind = transformers.GPT2LMHeadModel
    if tiny:
        return _random(kind, n_embd=64, n_head=4, n_layer=3, **_TOKENS)
    return kind.from_pretrained("openai-community/gpt2")


def llama() -> torch.nn.Module:
    """Rotary positions, RMSNorm, a gated MLP and two query heads to each key head."""
    sizes = _ENCODER | {"num_hidden_layers": 4, "num_key_value_heads": 2}
    return _random(transformers.LlamaForCausalLM, **sizes, **_TOKENS)


def resnet50(tiny: bool) -> torch.nn.Module:
    # Slow to import, and needed for nothing else.
    import timm

    if tiny:
        return timm.create_model("resnet50", layers=(1, 1, 1, 1), zero_init_last=False)
    return timm.create_model("resnet50.a1_in1k", pretrained=True)


def t5(tiny: bool) -> torch.nn.Module:
    kind = transformers.T5ForConditionalGeneration
    if tiny:
        return _random(kind, d_model=64, d_kv=16, d_ff=128, num_heads=4, num_layers=2, **_TOKENS)
    return kind.from_pretrained("google-t5/t5-small")


def vit(tiny: bool) -> torch.nn.Module:
    kind = transformers.ViTForImageClassification
    if tiny:
        return _random(kind, image_size=64, num_labels=10, **_ENCODER)
    return kind.from_pretrained("google/vit-base-patch16-224")


def whisper(tiny: bool) -> torch.nn.Module:
    kind = transformers.WhisperForConditionalGeneration
    if tiny:
        half = {"layers": 2, "attention_heads": 4, "ffn_dim": 128}
        sizes = {f"{side}_{key}": half[key] for side in ("encoder", "decoder") for key in half}
        tokens = _TOKENS | {"decoder_start_token_id": 1}
        return _random(kind, d_model=64, max_source_positions=50, **sizes, **tokens)
    return kind.from_pretrained("openai/whisper-tiny")
