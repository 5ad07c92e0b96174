"""Runs Hugging Face's distilgpt2, unmodified, on the CPU and on a plugin device, and compares the tokens.

pip install ".[transformers]"
python examples/distilgpt2.py [DEVICE]
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import pyboost as pb

MODEL = "distilbert/distilgpt2"


def main(name: str = "npusim") -> None:
    device = pb.enable_device(name)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()

    def generate(place: torch.device | str) -> list[int]:
        prompt = tokenizer("A dispatcher is a program that", return_tensors="pt").to(place)
        tokens = model.to(place).generate(
            **prompt, max_new_tokens=20, do_sample=False, pad_token_id=tokenizer.eos_token_id
        )
        return tokens[0].tolist()

    expected = generate("cpu")
    with pb.profile(keep_events=False) as profile:
        tokens = generate(device)
    print(f"{profile}\n\n{tokenizer.decode(tokens)!r}")
    if tokens != expected:
        raise SystemExit(f"The CPU gave other tokens: {tokenizer.decode(expected)!r}")
    print(f"All {len(tokens)} tokens on {name} equal the CPU's.")


if __name__ == "__main__":
    main(*sys.argv[1:])
