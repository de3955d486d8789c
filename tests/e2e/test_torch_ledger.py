"""The rank check rests on PyTorch's count of collectives. One rank is enough to hold each backend to it."""

import pytest
import torch
import torch.distributed as dist

from graphkiln.pytorch.ledger import Ledger, find_group
from torch_harness import DEVICES, assert_same, compiled


def three_collectives(x):
    total, gathered, scattered = x.sin(), torch.empty_like(x), torch.empty_like(x)
    dist.all_reduce(total)
    dist.all_gather_into_tensor(gathered, total)
    dist.reduce_scatter_tensor(scattered, gathered)
    return scattered


@pytest.mark.parametrize("device", DEVICES)
def test_eager_and_compiled_collectives_each_count_once(server, device):
    torch._dynamo.reset()
    backend = dist.get_default_backend_for_device(device)
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        x, ledger = torch.randn(4, device=device), Ledger()
        group = find_group(dist.group.WORLD, x.device)

        def issued():
            ledger.find_groups()
            return ledger.counts(groups_exist=True)[0][group]

        assert issued() == 0
        expected = three_collectives(x)
        assert issued() == 3
        assert_same(compiled(three_collectives, server, fullgraph=True)(x), expected)
        assert issued() == 6
    finally:
        dist.destroy_process_group()
