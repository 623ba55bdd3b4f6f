"""Chat with a Llama-style language model that runs on Lanewise alone, on the CPU or with `--backend cuda`.

    pip install huggingface_hub jinja2 safetensors tokenizers
    python examples/llm.py "Why is the sky blue?" --top-p 0.9 --seed 1

The default model is a download of 270 MB. Its weights are stored in bf16, and stay so with `--dtype f32`: a product
widens each one as it reads it. That is f32 arithmetic on the same numbers, with half the bytes to read for each token.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import huggingface_hub
import ml_dtypes
import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import lanewise as lw
from lanewise import ops

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16}
CHUNK = 64
"""A prompt is read this many tokens at a time, so that all prompts share one plan."""


class Llama:
    def __init__(self, folder, backend="cpu", dtype="f32", context=2048):
        config = json.loads((folder / "config.json").read_text())
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {"rope_type": "default"}
        kind = config.get("model_type"), config.get("hidden_act"), rope.get("rope_type")
        if kind != ("llama", "silu", "default") or config.get("attention_bias") or config.get("mlp_bias"):
            raise ValueError(f"{folder} is not a plain Llama, with SiLU, unscaled rotations and no biases.")
        self.backend, self.dtype = backend, DTYPES[dtype]
        self.context = min(context, config["max_position_embeddings"])
        self.dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        self.eps, self.stops = config["rms_norm_eps"], np.ravel(config["eos_token_id"]).tolist()
        pairs = lw.asarray(np.arange(0, self.dim, 2, dtype=np.float32), backend=backend)
        self.frequencies = frequencies(pairs, float(rope.get("rope_theta") or config.get("rope_theta", 1e4)))
        self.weights = {
            name.removeprefix("model.").removesuffix(".weight"): lw.asarray(weight, backend=backend)
            for file in folder.glob("*.safetensors")
            for name, weight in load_file(file).items()
        }
        if not self.weights:
            raise ValueError(f"The model in {folder} has no .safetensors file.")
        heads = config.get("num_key_value_heads") or config["num_attention_heads"]
        shape = 1, heads, self.context + CHUNK, self.dim  # With room for a chunk's padding.
        layers = range(config["num_hidden_layers"])
        self.cache = [[lw.zeros(shape, self.dtype, backend=backend) for _ in ("keys", "values")] for _ in layers]

    def linear(self, x, name):
        return ops.matmul(x, self.weights[name].T, dtype=self.dtype)

    def norm(self, x, name):
        return ops.rms_norm(x, self.weights[name], self.eps)

    def attend(self, x, name, keys, values, positions, cos, sin):
        q, k, v = (self.linear(x, f"{name}.{p}_proj").reshape(1, len(x), -1, self.dim).swapaxes(1, 2) for p in "qkv")
        keys[:, :, positions] = ops.rope(k, cos, sin)
        values[:, :, positions] = v
        seen = ops.attention(ops.rope(q, cos, sin), keys, values, causal=True, kv_lengths=positions[-1:] + 1)
        return self.linear(seen.swapaxes(1, 2).reshape(len(x), -1), f"{name}.o_proj")

    def mlp(self, x, name):
        gated = ops.swiglu(self.linear(x, f"{name}.gate_proj"), self.linear(x, f"{name}.up_proj"))
        return self.linear(gated, f"{name}.down_proj")

    @lw.fuse
    def forward(self, tokens, start: lw.i32, last: lw.i32):
        """Put `tokens` in the cache from `start` on, and give the logits that follow `tokens[last]`.

        The annotations make those two run-time values, so a new position replays the same plan.
        """
        positions = start + np.arange(len(tokens), dtype=np.int32)
        angles = lw.f32(positions)[:, None] * self.frequencies
        cos, sin = lw.cos(angles), lw.sin(angles)
        x = ops.embedding(self.weights["embed_tokens"], tokens).astype(self.dtype)
        for number, (keys, values) in enumerate(self.cache):
            layer = f"layers.{number}"
            normed = self.norm(x, f"{layer}.input_layernorm")
            x = x + self.attend(normed, f"{layer}.self_attn", keys, values, positions, cos, sin)
            x = x + self.mlp(self.norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp")
        head = self.weights.get("lm_head", self.weights["embed_tokens"])
        return ops.matmul(self.norm(ops.gather(x, last), "norm"), head.T, dtype=lw.f32)

    def read(self, tokens, start):
        """The logits that follow a list of tokens. No token sees the padding after it, which later ones overwrite."""
        size = 1 if len(tokens) == 1 else CHUNK
        for first in range(0, len(tokens), size):
            chunk = tokens[first : first + size]
            padded = lw.asarray(np.array(chunk + [0] * (size - len(chunk)), np.int32), backend=self.backend)
            logits = self.forward(padded, start + first, len(chunk) - 1)
        return logits

    def generate(self, prompt, count, top_p=None, seed=0):
        """Yield up to `count` tokens, until a stop token or a full cache. Without `top_p`, each is the likeliest."""
        if top_p is not None and not 0 < top_p <= 1:
            raise ValueError(f"Top-p is {top_p}, but it must be above 0 and at most 1.")
        if seed < 0:
            raise ValueError(f"The seed is {seed}, but it must be 0 or more.")
        if not 0 < len(prompt) < self.context:
            raise ValueError(
                f"The prompt has {len(prompt)} tokens, and the cache holds {self.context} with the reply. "
                "Pass a shorter prompt, or a larger --context if the model allows one."
            )
        rng, tokens, start = np.random.default_rng(seed), list(prompt), 0
        for _ in range(min(count, self.context - len(prompt))):
            logits = self.read(tokens, start)
            token = int(ops.argmax(logits) if top_p is None else sample(logits, top_p, rng.random()))
            yield token
            if token in self.stops:
                return
            tokens, start = [token], start + len(tokens)


@lw.fuse
def frequencies(pairs, theta):
    """The angle by which each pair of a head's elements turns from one position to the next."""
    return 1 / theta ** (pairs / (2 * len(pairs)))


@lw.fuse
def sample(logits, top_p, draw):
    """One of the fewest likeliest tokens whose probabilities reach `top_p`, for a uniform `draw` from 0 to 1."""
    order = ops.argsort(-logits)
    running = ops.cumsum(ops.gather(ops.softmax(logits), order))
    kept = np.where(running >= top_p, running, running[-1]).min()
    return ops.gather(order, (running >= draw * kept).argmax())


def find(model):
    """A model's folder, from its path or its name on the Hugging Face Hub."""
    if Path(model).is_dir():
        return Path(model)
    try:
        return Path(huggingface_hub.snapshot_download(model, allow_patterns=["*.json", "*.jinja", "*.safetensors"]))
    except Exception as error:  # The hub's errors share no base class.
        raise ValueError(f"{model!r} is neither a folder nor a model that the hub could supply.\n{error}") from error


def chat(folder, question):
    """The text that asks a question in the model's own format."""
    config, file = json.loads((folder / "tokenizer_config.json").read_text("utf-8")), folder / "chat_template.jinja"
    if not (source := file.read_text("utf-8") if file.exists() else config.get("chat_template")):
        raise ValueError(f"The model in {folder} has no chat template. Pass an instruction-tuned one.")
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    return template.render(config, messages=[{"role": "user", "content": question}], add_generation_prompt=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=DTYPES, default="f32", help="of the activations and the cache")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    parser.add_argument("--context", type=int, default=2048, help="the most tokens of prompt and reply together")
    parser.add_argument("--top-p", type=float, help="sample from this share of the probability, and not greedily")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    try:
        folder = find(options.model)
        model = Llama(folder, options.backend, options.dtype, max(options.context, 0))
        tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))
        prompt = tokenizer.encode(chat(folder, options.question), add_special_tokens=False).ids
        stream, times = DecodeStream(skip_special_tokens=True), [time.perf_counter()]
        for token in model.generate(prompt, options.tokens, options.top_p, options.seed):
            print(stream.step(tokenizer, token) or "", end="", flush=True)
            times.append(time.perf_counter())
    except (ValueError, OSError, lw.BackendError) as error:
        parser.exit(2, f"{error}\n")
    print()
    if len(prompt) + len(times) - 1 == model.context and token not in model.stops:
        advice = "Pass a larger --context if the model allows one."
        print(f"The reply was cut off at {model.context} tokens with the prompt. {advice}", file=sys.stderr)
    if len(times) > 3:  # The first two tokens each make a plan.
        first, second, rate = times[1] - times[0], times[2] - times[1], (len(times) - 3) / (times[-1] - times[2])
        print(f"First token: {first:.2f} s. Second: {second:.2f} s. Then {rate:.1f} tokens a second.", file=sys.stderr)


if __name__ == "__main__":
    main()
