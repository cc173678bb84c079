#!/usr/bin/env python3
"""Holds the finetune example against transformers, peft and tokenizers, on a Hugging Face model's folder.

It compares the model as it is, after a few steps on the whole, and after a few on adapters.
"""

import argparse
import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[1]
PROMPT = "Größe, naïve café 日本語 😀👩‍💻 it's 2048²!\n\ndef f(x):\n\t    return x**2  # <|endoftext|>  ok"


def check(folder: Path, program: Path, device: str, flags: list[str]) -> bool:
    transformers, peft = (importlib.import_module(name) for name in ["transformers", "peft"])
    with tempfile.TemporaryDirectory() as temporary:
        saved, logits = Path(temporary, "saved"), Path(temporary, "logits.npy")
        command = [program, "--model", folder, "--device", device, "--precision", "f32", "--prompt", PROMPT]
        command += ["--temperature", "0", "--length", "20", "--tokens", "--logits", logits, "--save", saved]
        output = subprocess.check_output([*map(str, command), *flags], text=True)
        prompt, written = map(json.loads, output.splitlines()[-2:])
        adapted = "--rank" in flags
        model = transformers.AutoModelForCausalLM.from_pretrained(saved if flags and not adapted else folder)
        model = model.float().eval()
        if adapted:
            model = peft.PeftModel.from_pretrained(model, saved)
        with torch.inference_mode():
            expected = model(torch.tensor([prompt + written])).logits[0]
        error = np.abs(np.load(logits)[0] - expected[: len(prompt)].numpy()).max()
    tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file(str(folder / "tokenizer.json"))
    same_ids = prompt == tokenizer.encode(PROMPT).ids
    same_tokens = written == expected[len(prompt) - 1 : -1].argmax(1).tolist()
    print(f"{flags[-2:]}: logits within {error:.1e}, same ids {same_ids}, same greedy tokens {same_tokens}")
    return error < 1e-3 and same_ids and same_tokens


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/finetune")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    args = parser.parse_args()
    tuning = ["--data", str(ROOT / "README.md"), "--batch", "1", "--context", "64", "--steps", "4"]
    ways = [[], tuning, [*tuning, "--rank", "4"]]
    results = [check(args.folder, args.program, args.device, way) for way in ways]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
