"""Training jobs: a model and what gives its loss. Weights are random, so nothing is downloaded."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torchvision
import transformers
from torch import Tensor, nn

from architectures import build, random_input
from common import QUICK


class Job(NamedTuple):
    model: nn.Module
    loss_of: Callable[[Callable[..., Any]], Tensor]  # It is given the model, or that model compiled.


class WithLoss(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.criterion = network, nn.CrossEntropyLoss(label_smoothing=0.1)

    def forward(self, images: Tensor, classes: Tensor) -> Any:
        return self.criterion(self.network(images), classes)


def on_text(task: str, config: transformers.PretrainedConfig, sequences: int, length: int) -> Job:
    """The sequences fall evenly from the full length to half of it, and are padded on the right."""
    config.use_cache = False
    if QUICK:
        config.num_hidden_layers = 1
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config)
    is_padding = torch.arange(length) >= torch.linspace(length, length // 2, sequences).unsqueeze(1)
    tokens = torch.randint(3, 1000, is_padding.shape).masked_fill(is_padding, 0)
    labels = tokens.masked_fill(is_padding, -100) if task == "CausalLM" else torch.arange(sequences) % 2
    mask = (~is_padding).long()
    return Job(model, lambda run: run(input_ids=tokens, attention_mask=mask, labels=labels).loss)


def on_images(name: str, count: int, side: int) -> Job:
    model = WithLoss(torchvision.models.get_model(name))
    images, classes = torch.randn(count, 3, side, side), torch.randint(1000, [count])
    return Job(model, lambda run: run(images.to(next(model.parameters()).dtype), classes))


def bare(name: str) -> Job:
    """One of `architectures`, with no dropout and with the loss outside."""
    model, batch = build(name), random_input(name)
    switch_dropout_off(model)

    def loss_of(run: Callable[..., Any]) -> Any:
        output = run(batch)
        output = getattr(output, "last_hidden_state", output)
        return (output * torch.linspace(-1, 1, output.shape[-1])).mean()

    return Job(model, loss_of)


def blocks_of(model: nn.Module) -> list[nn.Module]:
    kinds = ("GPT2Block", "BertLayer", "DecoderLayer", "InvertedResidual")
    return [module for module in model.modules() if type(module).__name__.endswith(kinds)]


def switch_dropout_off(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0


def smollm() -> transformers.PretrainedConfig:
    """SmolLM2-135M, at a third of its depth."""
    sizes: Any = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 10, "vocab_size": 49152}
    return transformers.LlamaConfig(
        num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True, **sizes
    )


def minilm() -> transformers.PretrainedConfig:
    return transformers.BertConfig(hidden_size=384, intermediate_size=1536, num_hidden_layers=6)


def deep_llama(has_regions: bool) -> Job:
    sizes: Any = {"hidden_size": 256, "intermediate_size": 704, "num_hidden_layers": 32, "vocab_size": 4096}
    job = on_text(
        "CausalLM", transformers.LlamaConfig(num_attention_heads=8, num_key_value_heads=2, **sizes), 2, 256
    )
    if has_regions:
        layer: Any = transformers.models.llama.modeling_llama.LlamaDecoderLayer
        layer.forward = torch.compiler.nested_compile_region(layer.forward)
    return job


DEEP: dict[str, Callable[[], Job]] = {
    "without regions": lambda: deep_llama(False),
    "with regions": lambda: deep_llama(True),
}
# With their libraries' defaults: fused attention, dropout, and the loss inside.
AS_WRITTEN: dict[str, Callable[[], Job]] = {
    "distilgpt2": lambda: on_text("CausalLM", transformers.GPT2Config(n_layer=6), 4, 128),
    "minilm": lambda: on_text("SequenceClassification", minilm(), 8, 256),
    "smollm": lambda: on_text("CausalLM", smollm(), 2, 256),
    "mobilenet_v2": lambda: on_images("mobilenet_v2", 16, 160),
}


# With batches so large that activations are at least four fifths of eager's peak.
ROOMY: dict[str, Callable[[], Job]] = {
    "distilgpt2, 12 x 128": lambda: on_text("CausalLM", transformers.GPT2Config(n_layer=6), 12, 128),
    "minilm, 8 x 256": AS_WRITTEN["minilm"],
    "smollm, 5 x 256": lambda: on_text("CausalLM", smollm(), 5, 256),
    "mobilenet_v2, 16 x 160²": AS_WRITTEN["mobilenet_v2"],
}


def make(name: str) -> Job:
    torch.manual_seed(0)
    job = (AS_WRITTEN | DEEP | ROOMY).get(name, lambda: bare(name))()
    job.model.train()
    return job
