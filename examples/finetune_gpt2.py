"""Fine-tunes DistilGPT2 on several ranks, once eagerly and once through graphkiln, and prints both losses.

pip install "./client/python[torch]" transformers
./run serve &
GRAPHKILN_SERVER=127.0.0.1:7447 torchrun --nproc-per-node 2 examples/finetune_gpt2.py
curl -s 127.0.0.1:9447/metrics | grep ^graphkiln_cache_requests
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

BATCH, LENGTH = 2, 64


def own_batches(model_name: str, text: Path, steps: int) -> torch.Tensor:
    """Each rank takes its own rows of the text, which is repeated if it is short."""
    lines = text.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    encoded = AutoTokenizer.from_pretrained(model_name)(lines).input_ids
    tokens = torch.tensor([token for line in encoded for token in line])
    shape = torch.Size((dist.get_world_size(), steps, BATCH, LENGTH))
    return tokens[torch.arange(shape.numel()) % len(tokens)].view(shape)[dist.get_rank()]


def train(model_name: str, batches: torch.Tensor, compiled: bool) -> list[float]:
    model = DistributedDataParallel(AutoModelForCausalLM.from_pretrained(model_name).train())
    # With eager mode's own dropout, so that the losses can be compared.
    forward = (
        torch.compile(model, backend="graphkiln", options={"fallback_random": True}) if compiled else model
    )
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-5)
    torch.manual_seed(dist.get_rank())
    losses = []
    for batch in batches:
        loss = forward(input_ids=batch, labels=batch, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder"
    )
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "docs" / "architecture.md")
    parser.add_argument("--steps", type=int, default=10)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    batches = own_batches(args.model, args.text, args.steps)
    eager, compiled = (train(args.model, batches, compiled) for compiled in (False, True))
    if dist.get_rank() == 0:
        print("step      eager  graphkiln")
        for step, losses in enumerate(zip(eager, compiled, strict=True)):
            print("{:4} {:10.6f} {:10.6f}".format(step, *losses))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
