"""Writes models as ONNX files, with open sizes and without the exporter's own optimiser.

Usage: export.py FOLDER/NAME.EXPORTER.onnx ...
EXPORTER is `dynamo` or `script`: PyTorch's newer one, or its older one.
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers

from architectures import TEXT_MODELS, build, random_input

BATCH, LENGTH = 2, 32
PRETRAINED = {"whisper_tiny": "openai/whisper-tiny", "t5_small": "google-t5/t5-small"}


class TextModel(torch.nn.Module):
    """Takes tokens and gives hidden states. A decoder gets a plain mask, which both exporters trace."""

    def __init__(self, model: torch.nn.Module, is_decoder: bool) -> None:
        super().__init__()
        self.model, self.is_decoder = model, is_decoder

    def forward(self, tokens: torch.Tensor) -> Any:
        mask = None
        if self.is_decoder:
            batch, length = tokens.shape
            mask = torch.full((length, length), -1e9).triu(1).expand(batch, 1, length, length)
        return self.model(tokens, attention_mask=mask).last_hidden_state


class EncoderDecoder(torch.nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(repository, attn_implementation="eager")

    def forward(self, source: torch.Tensor, tokens: torch.Tensor) -> Any:
        return self.model(source, decoder_input_ids=tokens, use_cache=False).last_hidden_state


def as_if_trained(model: torch.nn.Module) -> torch.nn.Module:
    """Fresh biases and norms are all zeros or ones, which an optimiser would drop or merge."""
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var"):
            tensor.add_(torch.rand_like(tensor))
        elif tensor.is_floating_point():
            tensor.add_(torch.randn_like(tensor), alpha=0.01)
    return model


def prepare(name: str) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    if name in PRETRAINED:
        source, tokens = (torch.randint(1000, (BATCH, length)) for length in (LENGTH, LENGTH // 2))
        if name == "whisper_tiny":
            source = torch.randn(BATCH, 80, 3000)
        return EncoderDecoder(PRETRAINED[name]), {"source": source, "tokens": tokens}
    model, example = as_if_trained(build(name)), random_input(name, BATCH, LENGTH)
    if name in TEXT_MODELS:
        return TextModel(model, is_decoder=not name.startswith("bert")), {"tokens": example}
    return model, {"image": example}


def export(target: Path) -> None:
    name, exporter = target.stem.split(".")
    model, inputs = prepare(name)
    axes = {
        key: {0: "batch"} | ({} if tensor.is_floating_point() else {1: f"{key}_length"})
        for key, tensor in inputs.items()
    }
    options: dict[str, Any] = {"opset_version": 17, "dynamic_axes": axes}
    if exporter == "dynamo":
        options = {"optimize": False, "external_data": False, "dynamic_shapes": list(axes.values())}
    options |= {"dynamo": exporter == "dynamo", "input_names": list(inputs), "output_names": ["output"]}
    unfinished = target.with_suffix(".part")  # A file that exists is taken for a whole one.
    torch.onnx.export(model.eval(), tuple(inputs.values()), unfinished, verbose=False, **options)
    unfinished.rename(target)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        print(f"Exporting {path.stem}", flush=True)
        export(path)
