"""The recipes of docs/trainers.md, as they stand there."""

import copy
import json
import re

import pytest
import torch
import transformers
from accelerate.state import AcceleratorState
from torch._dynamo.exc import BackendCompilerFailed

from harness import ROOT
from torch_harness import assert_near, compiled, latest_ops
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server

PAGE = (ROOT / "docs/trainers.md").read_text()
RECIPES = dict(re.findall(r"^## (.*)\n\n```python\n([^`]*)```", PAGE, re.MULTILINE))


def trained(recipe, model):
    torch.manual_seed(0)
    names = {"model": (model := copy.deepcopy(model))}
    names["dataset"] = [{"input_ids": row, "labels": row} for row in torch.randint(64, (16, 12))]
    try:
        exec(recipe, names)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    return model.lm_head.weight


@pytest.mark.parametrize("name", ["Trainer", "accelerate"])
def test_a_recipe_trains_as_eager_mode_does(trusted, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHKILN_OPTIONS", json.dumps({"server": trusted.address, "fusion": False}))
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, use_cache=False, **sizes))
    expected = trained(RECIPES[name].replace('"graphkiln"', "None"), model)
    actual = trained(RECIPES[name], model)
    assert "embedding" in latest_ops(trusted)
    assert_near(actual - model.lm_head.weight, expected - model.lm_head.weight, 1e-3)


@pytest.mark.parametrize("text", ["fusion=0", "[1]", '{"fusoin": false}', '{"fusion": 0}'])
def test_bad_options_in_the_environment_name_the_variable(trusted, monkeypatch, text):
    monkeypatch.setenv("GRAPHKILN_OPTIONS", text)
    with pytest.raises(BackendCompilerFailed, match="GRAPHKILN_OPTIONS"):
        compiled(torch.sin, trusted)(torch.ones(2))


def test_options_that_are_passed_come_first(trusted, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_OPTIONS", '{"memory_budget": 1}')
    assert_near(compiled(torch.sin, trusted, {"memory_budget": 2**30})(torch.ones(2)), torch.ones(2).sin())
