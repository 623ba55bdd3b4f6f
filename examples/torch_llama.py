"""A language model from transformers, with Lanewise's RMSNorm, SwiGLU, rotary embedding and cross-entropy.

It needs `pip install torch transformers`, and downloads 270 MB the first time.
"""

import contextlib
import time
from unittest import mock

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama import modeling_llama as llama

from lanewise import ops

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
IGNORED = -100


def rms_norm(self, hidden):
    return ops.rms_norm(hidden, self.weight, self.variance_epsilon)


def mlp(self, x):
    return self.down_proj(ops.swiglu(self.gate_proj(x), self.up_proj(x)))


def rotate(q, k, cos, sin, unsqueeze_dim=1):
    cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    return ops.rope(q, cos, sin), ops.rope(k, cos, sin)


def next_token_loss(logits, labels):
    """The labels are shifted, because the logits are far larger."""
    following = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=IGNORED)
    return ops.cross_entropy(logits, following, IGNORED).sum() / (following != IGNORED).sum()


@contextlib.contextmanager
def with_lanewise():
    """Inside this, every Llama model runs on Lanewise's layers. They train too."""
    with (
        mock.patch.object(llama.LlamaRMSNorm, "forward", rms_norm),
        mock.patch.object(llama.LlamaMLP, "forward", mlp),
        mock.patch.object(llama, "apply_rotary_pos_emb", rotate),
    ):
        yield


def generate(model, prompt, count):
    """The greedy continuation of a batch of one prompt, and the tokens a second of a second run."""
    for _ in range(2):  # The first run compiles.
        start = time.perf_counter()
        tokens = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=count, do_sample=False)
        new = tokens[0, prompt.shape[1] :].tolist()
    return new, len(new) / (time.perf_counter() - start)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(device)
    question = [{"role": "user", "content": "Why is the sky blue?"}]
    text = tokenizer.apply_chat_template(question, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer(text, return_tensors="pt").input_ids.to(device)

    expected, stock_speed = generate(model, prompt, 48)
    with with_lanewise():
        tokens, speed = generate(model, prompt, 48)
    print(tokenizer.decode(tokens))
    print(f"On {device}, in tokens a second: stock {stock_speed:.1f}, Lanewise {speed:.1f}.")
    if tokens != expected:
        raise SystemExit(f"The stock model said otherwise:\n{tokenizer.decode(expected)}")
    print(f"All {len(tokens)} tokens are the stock model's.")


if __name__ == "__main__":
    main()
