"""A training step of a random-weight Llama in bf16, against eager mode and torch.compile's default backend.

One race runs the stock model under `backend="lanewise"`, and one the model with the layers of examples/torch_llama.py.
On a GPU the model is shaped as Llama 3.2 1B, and a step takes 8192 tokens. Without one it is a toy, with no floor.
A step is the forward pass, the backward pass and PyTorch's fused AdamW, timed on the host until the GPU is idle.
"""

import functools
import platform
import runpy
import time
from pathlib import Path

import torch
from harness import OURS, Contender, Race, Target, main
from models import distance, share_of_ours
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


def training_step(is_patched):
    torch.compiler.reset()
    sizes, batch, device = (FULL, (4, 2048), "cuda") if HAS_GPU else (TOY, (2, 32), "cpu")
    config = LlamaConfig(**sizes, num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa").train()
    tokens = torch.randint(config.vocab_size, batch, device=device)
    # At a rate of 0 the update costs the same, and every step has the same loss and gradients to check.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)
    watched = model.model.layers[0].self_attn.q_proj.weight  # Its gradient has come through every layer.

    def stock():
        return model(tokens, labels=tokens, use_cache=False).loss

    def patched():
        with LLM["with_lanewise"]():
            return LLM["next_token_loss"](model(tokens, use_cache=False).logits, tokens)

    def step(find_loss):
        loss = find_loss()
        loss.backward()
        optimizer.step()
        gradient = watched.grad
        optimizer.zero_grad()
        return loss.item(), gradient

    def peak_bytes(run):
        run()
        torch.cuda.reset_peak_memory_stats()
        run()
        return torch.cuda.max_memory_allocated()

    ours = patched if is_patched else torch.compile(stock, backend="lanewise")
    losses = {OURS: ours, "torch eager": stock, "torch.compile": torch.compile(stock)}
    runs = {name: functools.partial(step, each) for name, each in losses.items()}
    expected_loss, expected_gradient = step(stock)
    loss, gradient = step(ours)
    apart = distance(gradient, expected_gradient)
    print(f"loss: ours {loss:.5f}, eager {expected_loss:.5f}; the first layer's gradients differ by {apart:.2%}")
    print(f"{share_of_ours(runs[OURS], device):.0%} of the time is in Lanewise's kernels")
    del gradient
    peaks = {name: peak_bytes(run) for name, run in runs.items()} if HAS_GPU else None

    def check(result):
        # They round to bf16 in different places, a dozen times in each layer.
        assert abs(result[0] - expected_loss) < 1e-3 * expected_loss, f"the loss is {result[0]}, not {expected_loss}"
        assert distance(result[1], expected_gradient) < 0.1, "the first layer's gradient is not the stock model's"

    strongest = Target(["torch eager", "torch.compile"], *((1.0, 1.2) if HAS_GPU and not is_patched else ()))
    targets = [strongest, *[Target(["torch eager"], floor=1.15 if HAS_GPU else None)] * is_patched]
    if peaks and is_patched:
        del peaks["torch.compile"]
    contenders = {name: Contender(run, check) for name, run in runs.items()}
    return Race(contenders, targets, finished, calls=2, rounds=4, peak_bytes=peaks)


if __name__ == "__main__":
    FORMS = {"compiled llama training step": False, "llama training step": True}
    RACES = {name: functools.partial(training_step, is_patched) for name, is_patched in FORMS.items()}
    main(RACES, torch.cuda.get_device_name if HAS_GPU else platform.machine)
