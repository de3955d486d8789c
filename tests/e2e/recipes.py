"""The code of docs/trainers.md. Under torchrun, this trains by those recipes that are for several ranks."""

import copy
import re
import sys
from collections import namedtuple
from pathlib import Path

import torch
from torch import nn

from harness import ROOT

PAGE = (ROOT / "docs/trainers.md").read_text()
RECIPES = dict(re.findall(r"^##+ (.*)\n(?:[^#`\n].*\n|\n)*```python\n([^`]*)```", PAGE, re.MULTILINE))
Output = namedtuple("Output", "loss")


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        return x + self.linear(x).tanh()


class LanguageModel(nn.Module):
    """It needs few kernels, and no import of transformers."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(64, 8), nn.Linear(8, 64, bias=False)
        self.layers = nn.ModuleList(Layer() for _ in range(2))

    def forward(self, input_ids, labels):
        x = self.embedding(input_ids)
        for layer in self.layers:
            x = layer(x)
        return Output(nn.functional.cross_entropy(self.head(x).flatten(0, 1), labels.flatten()))


def dataset():
    torch.manual_seed(0)
    return [{"input_ids": row, "labels": row} for row in torch.randint(64, (16, 12))]


def in_eager_mode(recipe):
    recipe = recipe.replace('backend="graphkiln")', "disable=True)") if ".compile(" in recipe else recipe
    return recipe.replace('"graphkiln"', "None")


def trained(recipe, model, **names):
    """The weights afterwards, and the ops that the profiler saw in kernels."""
    names["model"] = model = copy.deepcopy(model)
    with torch.autograd.profiler.profile() as profile:
        exec(recipe, names)
    events = " ".join(event.name() for event in profile.kineto_results.events())
    fused = set(", ".join(re.findall(r"graphkiln::kernel\((.*?)\)", events)).split(", ")) - {""}
    weights = {name: each.detach() for name, each in model.named_parameters()}
    return {name: getattr(each, "full_tensor", each.clone)() for name, each in weights.items()}, fused


if __name__ == "__main__":
    shared = {"dataset": dataset()}
    start = LanguageModel()
    exec(RECIPES["Several ranks"], shared)
    outcomes = {"start": start.state_dict()}
    for name in ("DDP", "FSDP2"):
        outcomes[name] = [
            trained(each, start, **shared) for each in (RECIPES[name], in_eager_mode(RECIPES[name]))
        ]
    torch.save(outcomes, Path(sys.argv[1], f"{torch.distributed.get_rank()}.pt"))
    torch.distributed.destroy_process_group()
