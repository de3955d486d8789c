"""The recipes of docs/trainers.md, as they stand there."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from accelerate.state import AcceleratorState
from torch._dynamo.exc import BackendCompilerFailed

from harness import torchrun
from recipes import RECIPES, LanguageModel, dataset, in_eager_mode, trained
from torch_harness import assert_near, compiled, latest_ops
from torch_harness import session_server as session_server
from torch_harness import trusted_server as trusted_server


def run_both(name, model):
    outcomes = []
    for recipe in (RECIPES[name], in_eager_mode(RECIPES[name])):
        try:
            outcomes.append(trained(recipe, model, dataset=dataset()))
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)
    return outcomes


@pytest.mark.parametrize("name", ["Trainer", "accelerate"])
def test_a_recipe_trains_as_eager_mode_does(trusted, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHKILN_OPTIONS", json.dumps({"server": trusted.address, "fusion": False}))
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, use_cache=False, **sizes))
    (actual, _), (expected, _) = run_both(name, model)
    assert "embedding" in latest_ops(trusted)
    start = model.lm_head.weight
    assert_near(actual["lm_head.weight"] - start, expected["lm_head.weight"] - start, 1e-3)


def assert_trained_in_kernels(ours, eager, start):
    (actual, fused), (expected, fused_in_eager_mode) = ours, eager
    assert ({"tanh", "tanh_backward"} <= fused, fused_in_eager_mode) == (True, set())
    assert actual.keys() == expected.keys()
    changes = [[each[name] - start.get(name, 0) for name in actual] for each in (actual, expected)]
    assert any(
        change.any() for change, name in zip(changes[0], actual, strict=True) if is_learnt(name, start)
    )
    assert_near(*changes, 1e-3)


def is_learnt(name, start):
    return name in start or "lora_B" in name  # It starts as zeros.


@pytest.mark.parametrize("name", ["Lightning", "LoRA"])
def test_a_recipe_trains_in_kernels(trusted, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHKILN_SERVER", trusted.address)
    model = LanguageModel()
    assert_trained_in_kernels(*run_both(name, model), model.state_dict())


def test_the_recipes_for_several_ranks_train_in_kernels(trusted, tmp_path):
    output = torchrun(trusted, Path(__file__).with_name("recipes.py"), tmp_path)
    assert "graphkiln:" not in output
    for rank in range(2):
        outcomes = torch.load(tmp_path / f"{rank}.pt")
        for name in ("DDP", "FSDP2"):
            assert_trained_in_kernels(*outcomes[name], outcomes["start"])


@pytest.mark.parametrize("text", ["fusion=0", "[1]", '{"fusoin": false}', '{"fusion": 0}'])
def test_bad_options_in_the_environment_name_the_variable(trusted, monkeypatch, text):
    monkeypatch.setenv("GRAPHKILN_OPTIONS", text)
    with pytest.raises(BackendCompilerFailed, match="GRAPHKILN_OPTIONS"):
        compiled(torch.sin, trusted)(torch.ones(2))


def test_options_that_are_passed_come_first(trusted, monkeypatch):
    monkeypatch.setenv("GRAPHKILN_OPTIONS", '{"memory_budget": 1}')
    assert_near(compiled(torch.sin, trusted, {"memory_budget": 2**30})(torch.ones(2)), torch.ones(2).sin())
