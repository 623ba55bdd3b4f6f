"""Six well-known models with random weights, in their published shapes or as toys, and a batch for each."""

import torch
import transformers as hf

NAMES = "SmolLM2", "GPT-2", "MiniLM", "T5", "ViT", "ResNet"


def _encoder(width, layers, heads):
    return {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
    }


def _full(name):
    """SmolLM2-135M, GPT-2, all-MiniLM-L6-v2, T5-small, ViT-B/16 and ResNet-50."""
    if name == "SmolLM2":
        sizes = _encoder(576, 30, 9) | {"intermediate_size": 1536, "num_key_value_heads": 3}
        return hf.LlamaConfig(**sizes, vocab_size=49152, tie_word_embeddings=True)
    if name == "MiniLM":
        return hf.BertConfig(**_encoder(384, 6, 12))
    return {"GPT-2": hf.GPT2Config, "T5": hf.T5Config, "ViT": hf.ViTConfig, "ResNet": hf.ResNetConfig}[name]()


def _toy(name):
    """Without dropout, so that it can be compared while it trains."""
    words = {"vocab_size": 99, "bos_token_id": 1, "eos_token_id": 2}
    sizes = _encoder(32, 2, 4) | {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return {
        "SmolLM2": lambda: hf.LlamaConfig(**_encoder(32, 2, 4), **words, num_key_value_heads=2),
        "GPT-2": lambda: hf.GPT2Config(
            **words, n_embd=32, n_layer=2, n_head=4, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0
        ),
        "MiniLM": lambda: hf.BertConfig(**sizes, vocab_size=99),
        "T5": lambda: hf.T5Config(
            vocab_size=99, d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=4, dropout_rate=0
        ),
        "ViT": lambda: hf.ViTConfig(**sizes, image_size=32, patch_size=8),
        "ResNet": lambda: hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1]),
    }[name]()


def model_of(name, is_toy):
    kind = {
        "MiniLM": hf.AutoModel,
        "T5": hf.AutoModelForSeq2SeqLM,
        "ViT": hf.AutoModelForImageClassification,
        "ResNet": hf.AutoModelForImageClassification,
    }.get(name, hf.AutoModelForCausalLM)
    torch.manual_seed(0)
    return kind.from_config(_toy(name) if is_toy else _full(name))


def batch_for(name, model, batch, length):
    """`length` is that of a text. An encoder's last text is padded."""
    if name in ("ViT", "ResNet"):
        side = 32 if model.num_parameters() < 1e6 else 224
        return {"pixel_values": torch.randn(batch, 3, side, side, dtype=model.dtype, device=model.device)}
    ids = torch.randint(model.config.vocab_size, (batch, length), device=model.device)
    mask = torch.ones_like(ids)
    mask[-1, length * 3 // 4 :] = 0
    if name == "MiniLM":
        return {"input_ids": ids, "attention_mask": mask}
    decoding = {"attention_mask": mask, "decoder_input_ids": ids.flip(1)} if name == "T5" else {}
    return {"input_ids": ids, "use_cache": False, **decoding}
