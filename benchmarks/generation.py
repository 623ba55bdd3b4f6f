"""Greedy generation with SmolLM2-135M-Instruct: examples/llm.py against transformers' `generate`, on equal threads.

A call reads a prompt of 36 tokens and makes 64 more. The checkpoint is stored in bf16. In "f32" we keep it so and widen
each weight inside its product, which is the same arithmetic with half the bytes to read; transformers holds f32 copies.
In "f32, wide weights" we hold f32 copies too.

GENERATION_MODEL names another model or a folder. Without it the CPU's races download the model, and the GPU's use
random weights of the same shapes.
"""

import os
import runpy
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from harness import OURS, Contender, Race, Target, main
from transformers import AutoModelForCausalLM, LlamaConfig
from transformers.utils import logging

import lanewise as lw
from lanewise import options

LLM = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "llm.py"))
PROMPT, COUNT = np.random.default_rng(0).integers(100, 5000, 36).tolist(), 64
SMOL = LlamaConfig(
    vocab_size=49152,
    hidden_size=576,
    intermediate_size=1536,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
    initializer_range=1 / 24,
    tie_word_embeddings=True,
)
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
SLACK = {"f32": 1e-3, "bf16": 1.0}
"""How far below the greatest f32 logit that of a chosen token may be. After a near tie, two right answers part ways."""


@cache
def random_model():
    folder = tempfile.TemporaryDirectory()
    AutoModelForCausalLM.from_config(SMOL).bfloat16().save_pretrained(folder.name)
    return folder


def finished(run, calls):
    """Seconds a call. Reading the tokens waits for the GPU."""
    time.sleep(0.02)  # Lets the last contender's threads stop spinning.
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls


def generation(device, dtype, has_wide_weights=False, floor=None, goal=None):
    torch.set_num_threads(options.threads())
    folder = LLM["find"](
        os.environ.get("GENERATION_MODEL") or (LLM["MODEL"] if device == "cpu" else random_model().name)
    )
    ours = LLM["Llama"](folder, device, dtype)
    if has_wide_weights:
        ours.weights = {name: lw.f32(weight) for name, weight in ours.weights.items()}
    load = cache(lambda dtype: AutoModelForCausalLM.from_pretrained(folder, dtype=DTYPES[dtype]).to(device))
    theirs, prompt = load(dtype), torch.tensor([PROMPT], device=device)
    ours.stops, theirs.generation_config.eos_token_id = [], None

    def generate():
        tokens = theirs.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=COUNT, do_sample=False)
        return tokens[0, len(PROMPT) :].tolist()

    @torch.no_grad()
    def check(tokens):
        assert len(tokens) == COUNT, f"there are {len(tokens)} tokens"
        logits = load("f32")(torch.tensor([PROMPT + tokens[:-1]], device=device)).logits[0, -COUNT:]
        gap = (logits.amax(1) - logits[range(COUNT), tokens]).max().item()
        assert gap <= SLACK[dtype], f"a token's logit is {gap:.3g} below the greatest"

    contenders = {
        OURS: Contender(lambda: list(ours.generate(PROMPT, COUNT)), check),
        "transformers": Contender(generate, check),
    }
    return Race(contenders, [Target(["transformers"], floor, goal)], finished, calls=1, rounds=3)


CPU_RACES = {
    "cpu/generate f32": partial(generation, "cpu", "f32", floor=1.5, goal=2.5),
    "cpu/generate f32, wide weights": partial(generation, "cpu", "f32", has_wide_weights=True),
}
CUDA_RACES = {f"cuda/generate {dtype}": partial(generation, "cuda", dtype) for dtype in DTYPES}


def hardware():
    return torch.cuda.get_device_name() if torch.cuda.is_available() else f"{options.threads()} threads"


if __name__ == "__main__":
    logging.disable_progress_bar()
    main(CPU_RACES | (CUDA_RACES if torch.cuda.device_count() else {}), hardware)
