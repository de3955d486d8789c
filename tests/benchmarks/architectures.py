"""Well-known architectures with random weights, for training and for export."""

from typing import Any

import torch
import torchvision
import transformers

from common import QUICK

BATCH, LENGTH = 8, 128
NARROW = {"vocab_size": 2000, "hidden_size": 256, "num_attention_heads": 4, "use_cache": False}
if QUICK:
    NARROW["num_hidden_layers"] = 1
TEXT_MODELS: dict[str, dict[str, Any]] = {
    "bert": NARROW | {"intermediate_size": 1024},
    "gpt2": NARROW | {"bos_token_id": 0, "eos_token_id": 0},
    "llama": NARROW | {"intermediate_size": 1024},
    "bert_base": {"use_cache": False},
}


def random_input(name: str, batch: int = BATCH, length: int = LENGTH) -> torch.Tensor:
    return torch.randint(1000, (batch, length)) if name in TEXT_MODELS else torch.randn(batch, 3, 224, 224)


def build(name: str) -> torch.nn.Module:
    """A transformer with its attention written out, or one of torchvision's models."""
    torch.manual_seed(0)
    model: torch.nn.Module
    if name in TEXT_MODELS:
        kind = name.removesuffix("_base")
        config = transformers.AutoConfig.for_model(kind, **TEXT_MODELS[name], num_key_value_heads=2)
        model = transformers.AutoModel.from_config(config, attn_implementation="eager")
    else:
        model = torchvision.models.get_model("mobilenet_v3_large" if name == "mobilenet_v3" else name)
    return model.train()
