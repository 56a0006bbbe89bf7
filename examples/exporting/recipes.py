"""The inputs and outputs of each export. Their names are those that Optimum made the custom."""

from collections.abc import Callable
from typing import Any

import torch
import transformers

from examples.exporting import sources
from examples.exporting.recipe import Axes, Recipe, Tensors

# The exporters specialise on sizes of 1, and take equal sizes for one dimension.
_BATCH, _SEQUENCE, _PAST, _SOURCE = 2, 7, 5, 9


def _by_sample(name: str) -> Axes:
    return {0: "batch"}


def _by_token(name: str) -> Axes:
    return {0: "batch", 1: "sequence"}


def _by_cached_token(name: str) -> Axes:
    if ".encoder." in name:
        return {0: "batch", 2: "source"}
    if name.startswith("past_key_values."):
        return {0: "batch", 2: "past"}
    if name.startswith("present."):
        return {0: "batch", 2: "past + sequence"}
    if name.startswith("encoder_"):
        return {0: "batch", 1: "source"}
    return {0: "batch", 1: "past + sequence" if name == "attention_mask" else "sequence"}


def _ids(length: int = _SEQUENCE) -> torch.Tensor:
    return torch.arange(100, 100 + _BATCH * length).reshape(_BATCH, length)


def _mask(length: int = _SEQUENCE) -> torch.Tensor:
    # transformers drops a mask that is all ones.
    mask = torch.ones(_BATCH, length, dtype=torch.int64)
    mask[1, -2:] = 0
    return mask


def _sample_cache(layers: int, shape: tuple[int, ...], part: str = "") -> Tensors:
    return {
        f"past_key_values.{layer}{part}.{kind}": torch.randn(_BATCH, *shape)
        for layer in range(layers)
        for kind in ("key", "value")
    }


def _read_cache(inputs: Tensors, part: str = "") -> Any:
    cache = transformers.DynamicCache()
    for layer in range(sum(name.endswith(f"{part}.key") for name in inputs)):
        name = f"past_key_values.{layer}{part}"
        cache.update(inputs[f"{name}.key"], inputs[f"{name}.value"], layer)
    return cache


def _name_cache(cache: Any, part: str = "") -> Tensors:
    return {
        f"present.{index}{part}.{kind}": tensor
        for index, layer in enumerate(cache.layers)
        for kind, tensor in (("key", layer.keys), ("value", layer.values))
    }


def _one_output(name: str, **options: Any) -> Callable[[torch.nn.Module, Tensors], Tensors]:
    return lambda model, inputs: {name: model(**inputs, **options)[name]}


def resnet50(tiny: bool) -> Recipe:
    def call(model: torch.nn.Module, inputs: Tensors) -> Tensors:
        return {"logits": model(inputs["pixel_values"])}

    inputs = {"pixel_values": torch.randn(_BATCH, 3, 224, 224)}
    return Recipe(sources.resnet50(tiny), call, inputs, _by_sample)


def vit(tiny: bool) -> Recipe:
    model = sources.vit(tiny)
    side = model.config.image_size
    inputs = {"pixel_values": torch.randn(_BATCH, 3, side, side)}
    return Recipe(model, _one_output("logits"), inputs, _by_sample)


def bert(tiny: bool) -> Recipe:
    inputs = {"input_ids": _ids(), "attention_mask": _mask(), "token_type_ids": _ids() * 0}
    return Recipe(sources.bert(tiny), _one_output("last_hidden_state"), inputs, _by_token)


def gpt2(tiny: bool) -> Recipe:
    inputs = {"input_ids": _ids(), "attention_mask": _mask()}
    return Recipe(sources.gpt2(tiny), _one_output("logits", use_cache=False), inputs, _by_token)


def _language_model(model: torch.nn.Module) -> Recipe:
    """One file serves both the prompt, with an empty cache, and the tokens after it."""
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    shape = (heads, _PAST, config.hidden_size // config.num_attention_heads)
    tokens = {
        "input_ids": _ids(),
        "attention_mask": _mask(_PAST + _SEQUENCE),
        "position_ids": torch.arange(_PAST, _PAST + _SEQUENCE).repeat(_BATCH, 1),
    }

    def call(model: torch.nn.Module, inputs: Tensors) -> Tensors:
        given = {name: inputs[name] for name in tokens}
        result = model(**given, past_key_values=_read_cache(inputs), use_cache=True)
        return {"logits": result.logits} | _name_cache(result.past_key_values)

    cache = _sample_cache(config.num_hidden_layers, shape)
    return Recipe(model, call, tokens | cache, _by_cached_token)


def _decode(model: torch.nn.Module, inputs: Tensors) -> Tensors:
    own, cross = _read_cache(inputs, ".decoder"), _read_cache(inputs, ".encoder")
    if (states := inputs.get("encoder_hidden_states")) is None:
        # With keys and values at hand, only the shape of the encoder's output is read.
        batch, _, length, _ = cross.layers[0].keys.shape
        states = torch.zeros(batch, length, model.config.d_model)
    result = model(
        decoder_input_ids=inputs["input_ids"],
        attention_mask=inputs.get("encoder_attention_mask"),
        encoder_outputs=transformers.modeling_outputs.BaseModelOutput(states),
        past_key_values=transformers.EncoderDecoderCache(own, cross),
        use_cache=True,
    )
    return {"logits": result.logits} | _name_cache(own, ".decoder") | _name_cache(cross, ".encoder")


def _decoder(model: torch.nn.Module, cached: bool, masked: bool) -> Recipe:
    """The first step makes the caches. Later ones extend one, and pass the encoder's through."""
    config = model.config
    inputs = {"input_ids": _ids()}
    if masked:
        inputs["encoder_attention_mask"] = _mask(_SOURCE)
    if cached:
        heads, layers = config.num_attention_heads, config.num_hidden_layers
        for part, length in ((".decoder", _PAST), (".encoder", _SOURCE)):
            inputs |= _sample_cache(layers, (heads, length, config.d_model // heads), part)
    else:
        inputs["encoder_hidden_states"] = torch.randn(_BATCH, _SOURCE, config.d_model)
    return Recipe(model, _decode, inputs, _by_cached_token)


def t5_encoder(tiny: bool) -> Recipe:
    inputs = {"input_ids": _ids(), "attention_mask": _mask()}
    return Recipe(sources.t5(tiny).encoder, _one_output("last_hidden_state"), inputs, _by_token)


def whisper_encoder(tiny: bool) -> Recipe:
    model = sources.whisper(tiny).model.encoder
    shape = (_BATCH, model.config.num_mel_bins, 2 * model.config.max_source_positions)
    inputs = {"input_features": torch.randn(shape)}
    return Recipe(model, _one_output("last_hidden_state"), inputs, _by_sample)


# Each takes whether to make a tiny version with random weights.
RECIPES: dict[str, Callable[[bool], Recipe]] = {
    "bert": bert,
    "gpt2": gpt2,
    "gpt2-cached": lambda tiny: _language_model(sources.gpt2(tiny)),
    "llama": lambda tiny: _language_model(sources.llama()),
    "resnet50": resnet50,
    "t5-encoder": t5_encoder,
    "t5-decoder": lambda tiny: _decoder(sources.t5(tiny), cached=False, masked=True),
    "t5-decoder-cached": lambda tiny: _decoder(sources.t5(tiny), cached=True, masked=True),
    "vit": vit,
    "whisper-encoder": whisper_encoder,
    "whisper-decoder": lambda tiny: _decoder(sources.whisper(tiny), cached=False, masked=False),
    "whisper-decoder-cached": lambda tiny: _decoder(
        sources.whisper(tiny), cached=True, masked=False
    ),
}
