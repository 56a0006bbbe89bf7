"""Generates text with GPT-2, cut across two worker processes that keep its key-value cache.

    tools/toolchain/run export python examples/export_models.py gpt2-cached gpt2/model.onnx
    python examples/python/generate.py gpt2/model.onnx "The capital of France is"

It needs the `tokenizers` package, which downloads GPT-2's vocabulary from huggingface.co.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tensorweft as tw

POSITIONS = 1024
END_OF_TEXT = 50256


def generate(session: tw.Session, prompt: list[int], count: int) -> Iterator[int]:
    """Yields up to `count` tokens, each the likeliest after those before it."""
    caches = [arg for arg in session.get_inputs() if arg.name.startswith("past_key_values.")]
    wanted = ["logits", *(arg.name.replace("past_key_values", "present") for arg in caches)]
    past: dict[str, Any] = {}
    for arg in caches:
        _, heads, _, width = arg.shape
        past[arg.name] = np.zeros((1, int(heads or 0), 0, int(width or 0)), np.float32)

    tokens, seen = prompt, 0
    for _ in range(count):
        length = seen + len(tokens)
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(seen, length)[np.newaxis],
        }
        logits, *present = session.run_async(wanted, feeds | past)
        # The cache stays on the workers, and only the last position's logits come here.
        past = dict(zip(past, present, strict=True))
        token = int(logits[0, -1].numpy().argmax())
        if token == END_OF_TEXT:
            return
        yield token
        tokens, seen = [token], length


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="GPT-2 with a cache, as an ONNX file")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=40, help="the most to generate (default: 40)")
    args = parser.parse_args()

    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
    prompt = tokenizer.encode(args.prompt).ids or [END_OF_TEXT]
    if len(prompt) + args.tokens > POSITIONS:
        parser.error(f"{len(prompt)} tokens and {args.tokens} more exceed GPT-2's {POSITIONS}")

    with tw.Cluster.local(2) as cluster:
        session = tw.Session(args.model, cluster, dims={"sequence": 1})
        print(args.prompt, end="", flush=True)
        # A character may take several tokens.
        text = DecodeStream()
        for token in generate(session, prompt, args.tokens):
            print(text.step(tokenizer, token) or "", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
