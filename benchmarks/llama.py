"""A training step of a random-weight Llama in bf16: stock transformers against examples/torch_llama.py.

On a GPU the model is shaped as Llama 3.2 1B, and a step takes 8192 tokens. Without one it is a toy, with no floor.
A step is the forward pass, the backward pass and PyTorch's fused AdamW, timed on the host until the GPU is idle.
"""

import contextlib
import platform
import runpy
import time
from pathlib import Path

import torch
from harness import OURS, Contender, Race, Target, main
from transformers import AutoModelForCausalLM, LlamaConfig

LLM = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "torch_llama.py"))
HAS_GPU = torch.cuda.is_available()
FULL = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 128256}
TOY = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 1000}


def finished(run, calls):
    """Seconds a call. A step ends by reading its loss, which waits for the GPU."""
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls


def training_step():
    sizes, batch, device = (FULL, (4, 2048), "cuda") if HAS_GPU else (TOY, (2, 32), "cpu")
    config = LlamaConfig(**sizes, num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa").train()
    tokens = torch.randint(config.vocab_size, batch, device=device)
    # At a rate of 0 the update costs the same, and every step has the same loss and gradients to check.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)
    watched = model.model.layers[0].self_attn.q_proj.weight  # Its gradient has come through every layer.

    def step(is_ours):
        with LLM["with_lanewise"]() if is_ours else contextlib.nullcontext():
            if is_ours:
                loss = LLM["next_token_loss"](model(tokens, use_cache=False).logits, tokens)
            else:
                loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        gradient = watched.grad
        optimizer.zero_grad()
        return loss.item(), gradient

    def peak_bytes(is_ours):
        torch.cuda.reset_peak_memory_stats()
        step(is_ours)
        return torch.cuda.max_memory_allocated()

    expected_loss, expected_gradient = step(False)
    loss, gradient = step(True)
    distance = _distance(gradient, expected_gradient)
    print(f"loss: ours {loss:.5f}, eager {expected_loss:.5f}; the first layer's gradients differ by {distance:.2%}")
    del gradient
    peaks = {OURS: peak_bytes(True), "torch eager": peak_bytes(False)} if HAS_GPU else None
    if peaks:
        print(f"peak memory: ours {peaks[OURS] / 2**30:.2f} GiB, eager {peaks['torch eager'] / 2**30:.2f} GiB")

    def check(result):
        # The two round to bf16 in different places, a dozen times in each layer.
        assert abs(result[0] - expected_loss) < 1e-3 * expected_loss, f"the loss is {result[0]}, not {expected_loss}"
        assert _distance(result[1], expected_gradient) < 0.1, "the first layer's gradient is not the stock model's"

    contenders = {OURS: Contender(lambda: step(True), check), "torch eager": Contender(lambda: step(False), check)}
    target = Target(["torch eager"], floor=1.15 if HAS_GPU else None)
    return Race(contenders, [target], finished, calls=2, rounds=4, peak_bytes=peaks)


def _distance(found, expected):
    return ((found.float() - expected.float()).norm() / expected.float().norm()).item()


if __name__ == "__main__":
    main({"llama training step": training_step}, torch.cuda.get_device_name if HAS_GPU else platform.machine)
