"""The rank check rests on PyTorch's count of collectives. One rank is enough to hold each backend to it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist

from graphkiln.pytorch.ranks.ledger import Ledger, find_group
from torch_harness import DEVICES, assert_same, compiled


def three_collectives(x):
    total, gathered, scattered = x.sin(), torch.empty_like(x), torch.empty_like(x)
    dist.all_reduce(total)
    dist.all_gather_into_tensor(gathered, total)
    dist.reduce_scatter_tensor(scattered, gathered)
    return scattered


@contextmanager
def world_of_one(backend):
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("device", DEVICES)
def test_eager_and_compiled_collectives_each_count_once(server, device):
    torch._dynamo.reset()
    with world_of_one(dist.get_default_backend_for_device(device)):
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


@pytest.fixture
def lagging(monkeypatch):
    """A backend whose one all-reduce ends only after the test, since its peer comes late. PyTorch's recorder
    can be left with such an entry for ever, by a group that is destroyed just as its last collective ends."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    pairs = []

    def create(store, *_):
        with ThreadPoolExecutor(2) as pool:
            pairs.append(list(pool.map(lambda rank: dist.ProcessGroupGloo(store, rank, 2), range(2))))
        return pairs[-1][0]

    dist.Backend.register_backend("lagging", create, devices=["cpu"])
    yield "lagging"
    for _, peer in pairs:
        peer.allreduce([torch.ones(3)]).wait()


def under_way(ledger):
    return [(group.name, each.op) for group, (_, listed) in ledger.under_way().items() for each in listed]


@pytest.mark.parametrize("issued", [0, 2])
def test_an_earlier_worlds_group_is_not_taken_for_its_namesake(lagging, issued):
    with world_of_one(lagging):
        dist.all_reduce(torch.ones(3), async_op=True)
    with world_of_one("gloo"):
        for _ in range(issued):
            dist.barrier()
        ledger = Ledger()
        ledger.find_groups()
        assert ("0", "all_reduce") not in under_way(ledger)
        assert list(ledger.counts(groups_exist=False)[0].values()) == [issued]


def test_a_destroyed_group_has_nothing_under_way(lagging):
    with world_of_one("gloo"):
        ledger, subgroup = Ledger(), dist.new_group([0], backend=lagging)
        ledger.find_groups()
        dist.all_reduce(torch.ones(3), group=subgroup, async_op=True)
        assert under_way(ledger) == [(subgroup.group_name, "all_reduce")]
        dist.destroy_process_group(subgroup)
        assert under_way(ledger) == []
