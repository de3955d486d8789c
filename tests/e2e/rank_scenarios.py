"""What each rank does in test_torch_ranks.py. torchrun starts it, with the names of scenarios."""

import contextlib
import copy
import itertools
import os
import sys
import time
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.utils import counters
from torch.distributed import _functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import graphkiln
from graphkiln.pytorch.ranks.reporter import Reporter
from graphkiln.v1.ranks_pb2 import Finding
from torch_harness import assert_near, assert_same, train

torch._dynamo.config.enable_p2p_compilation = True


def compiled(function, fullgraph=True, **options):
    return torch.compile(function, backend="graphkiln", fullgraph=fullgraph, options=options)


def summed(x, **settings):
    dist.all_reduce(y := x.clone(), **settings)
    return y


def sent(x, peer):
    dist.isend(x, peer).wait()
    return x


def received(like, peer):
    dist.irecv(x := torch.empty_like(like), peer).wait()
    return x


def layers(width=16):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, width), nn.Tanh(), nn.Linear(width, 8))


def data_parallel(rank):
    """Each layer fills a bucket, so the graph is split between them."""
    model, batches = layers(width=40_000), torch.randn(2, 3, 4, 8)[rank]
    actual = train(model, lambda m: compiled(DistributedDataParallel(m, bucket_cap_mb=1), False), batches)
    assert_near(actual, train(model, DistributedDataParallel, batches))


def tensor_parallel(rank):
    whole, x = layers(), torch.randn(4, 8, requires_grad=True)
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    split = compiled(parallelize_module(copy.deepcopy(whole), init_device_mesh("cpu", (2,)), plan))
    actual, expected = ([y := model(x) + 0, *torch.autograd.grad(y.sum(), x)] for model in (split, whole))
    torch.testing.assert_close(actual, expected)


def each_collective(rank):
    def step(x):
        root = functional.broadcast(x, 1, dist.group.WORLD)
        dist.all_gather_into_tensor(gathered := x.new_empty(8), x)
        dist.reduce_scatter_tensor(part := x.new_empty(2), x)
        dist.all_to_all_single(swapped := torch.empty_like(x), x)
        both = functional.all_reduce_coalesced([x, root], "max", dist.group.WORLD)
        return torch.cat([root, gathered, part, swapped, *both, summed(x), summed(x)])

    x = torch.arange(4.0) + 10 * rank
    assert_same(compiled(step)(x), step(x))


def breaks_differ_by_rank(rank):
    def step(x):
        x = summed(x)
        x = torch._dynamo.disable(summed)(x) if rank else summed(x)
        return summed(x)

    assert compiled(step, fullgraph=False)(torch.ones(1)).item() == 8


def one_rank_recompiles(rank):
    step = compiled(lambda x: summed(x.sum(0)))
    for rows in (2, 2, 3, 5):
        assert step(torch.ones(rows if rank else 2, 1)).item() == rows + 2
        dist.barrier()


def plans_differ_by_rank(rank):
    """They agree on a budget, of which rank 1 reserves most."""
    model, x = nn.Sequential(*(layers(512) for _ in range(4))), torch.randn(1024, 8)

    def loss(x):
        return model(x + summed(x)).sum()

    step = compiled(loss, memory_budget="auto", reserved_bytes=0 if rank == 0 else 2**30)
    with mock.patch(
        "graphkiln.pytorch.memory.free.free_on_host", return_value=(2**30 + 12 * 2**20) * 20 // 9
    ):
        for _ in range(3):
            actual, expected = (torch.autograd.grad(each(x), [*model.parameters()]) for each in (step, loss))
            assert_near(actual, expected, 1e-4)


def pipeline_stages(rank):
    first = compiled(lambda x: received(sent(x.exp(), 1), 1))
    second = compiled(lambda x: sent(received(x, 0) + x, 0))
    for _ in range(2):
        assert (second if rank else first)(torch.zeros(2) + rank).tolist() == [2, 2]


def batched_transfers(rank):
    def swap(x):
        y = torch.empty_like(x)
        for work in dist.batch_isend_irecv(
            [dist.P2POp(dist.irecv, y, 1 - rank), dist.P2POp(dist.isend, x, 1 - rank)]
        ):
            work.wait()
        return y + x

    assert compiled(swap)(torch.ones(2) + rank).tolist() == [3, 3]


@torch.library.custom_op("graphkiln_tests::delay", mutates_args=(), tags=[torch.Tag.pointwise])
def delay(x: torch.Tensor, seconds: int) -> torch.Tensor:
    time.sleep(seconds)
    return x.clone()


delay.register_fake(lambda x, seconds: torch.empty_like(x))


def an_error_that_the_job_survives(rank):
    """Rank 0 is in its next collective while rank 1 has yet to raise."""
    step = compiled(lambda x, i: summed(delay(summed(x), 3 * rank)[i + 5]))
    try:
        step(torch.ones(2), torch.zeros(1).long())
    except IndexError:
        assert compiled(summed)(torch.ones(7)).sum() == 14


def forgotten_count(rank):
    dist.barrier()
    busy = dist.new_group()
    for _ in range(2100):  # More than PyTorch's recorder holds.
        dist.barrier(busy)
    assert compiled(summed)(torch.ones(1)).item() == 2


def different_shape(rank):
    torch.compile(summed, backend="graphkiln", dynamic=True)(torch.ones(3 + rank))


def different_type(rank):
    compiled(summed)(torch.ones(3, dtype=torch.int32 if rank else torch.float32))


def different_reduce_op(rank):
    compiled(lambda x: summed(x, op=dist.ReduceOp.MAX if rank else dist.ReduceOp.SUM))(torch.ones(3))


def different_root(rank):
    compiled(lambda x: functional.broadcast(x, rank, dist.group.WORLD) + 1)(torch.ones(3))


def different_op(rank):
    compiled(lambda x: summed(x) if rank else functional.broadcast(x, 0, dist.group.WORLD) + 1)(torch.ones(3))


def unmatched_transfer(rank):
    compiled(lambda x: received(x, 0) if rank else x + 1)(torch.ones(3))


def both_receive_first(rank):
    compiled(lambda x: sent(received(x, 1 - rank) + 1, 1 - rank))(torch.ones(3))


def wait_cycle(rank):
    groups = [dist.new_group(), dist.new_group()]
    compiled(lambda x: summed(summed(x, group=groups[rank]), group=groups[1 - rank]))(torch.ones(3))


def missing_collective(rank):
    compiled(lambda x: x + 1 if rank else summed(x))(torch.ones(3))


def other_rank_is_already_stuck(rank):
    step = compiled(lambda x: summed(x) if len(x) == 2 else functional.broadcast(x, 0, dist.group.WORLD) + 1)
    step(torch.ones(2))
    with contextlib.suppress(RuntimeError):  # Rank 0 hangs in the old graph, until rank 1 has gone.
        step(torch.ones(2 + rank))


def other_rank_is_stuck_in_a_graph_break(rank):
    def step(x):
        x = x + 1  # A rank that has compiled nothing is not watched.
        if rank == 0:
            dist.broadcast(x, 0)  # Dynamo does not trace this one.
        return summed(x) if rank else x

    with contextlib.suppress(RuntimeError):
        compiled(step, fullgraph=False)(torch.ones(2))


def one_rank_hits(rank, first_op, second_op):
    """Rank 0 has stored its trace, and rank 1 makes another."""
    compiled(lambda x: summed(x, op=first_op))(torch.ones(2))
    torch._dynamo.reset()
    op, cache, before = (
        (first_op, second_op)[rank],
        ("use", "bypass")[rank],
        counters["aot_autograd"]["total"],
    )
    try:
        assert compiled(lambda x: summed(x, op=op), cache=cache)(torch.ones(2)).tolist() == [2, 2]
    finally:
        assert counters["aot_autograd"]["total"] - before == rank


def one_rank_hits_and_both_agree(rank):
    one_rank_hits(rank, dist.ReduceOp.SUM, dist.ReduceOp.SUM)


def one_rank_hits_and_they_differ(rank):
    one_rank_hits(rank, dist.ReduceOp.SUM, dist.ReduceOp.MAX)


def data_parallel_again(rank):
    """After data_parallel, each bucket's trace is stored."""
    before = counters["aot_autograd"]["total"]
    data_parallel(rank)
    assert counters["aot_autograd"]["total"] == before


def silent_rank(rank):
    """Rank 1 never compiles, so it never reports."""
    assert (summed if rank else compiled(summed, rank_timeout=1.2))(torch.ones(1)).item() == 2


def the_server_forgets_a_waiting_rank(rank):
    """Its jobs expire after a second. Rank 1 comes once rank 0 has reported again."""
    wait, store, waits = Reporter.wait, dist.distributed_c10d._get_default_store(), itertools.count()

    def slow_wait(*arguments):
        if next(waits) == 0:
            time.sleep(1.5)
        else:
            store.set("reported again", "yes")
        return wait(*arguments)

    if rank == 0:
        Reporter.wait = slow_wait
    else:
        store.wait(["reported again"])
    different_reduce_op(rank)


def run(name, folder):
    rank, finding = dist.get_rank(), None
    torch._dynamo.reset()
    try:
        globals()[name](rank)
    except graphkiln.CollectiveMismatchError as error:
        finding = Finding.Name(error.verdict.finding).removeprefix("FINDING_").lower()
    Path(folder, f"{name}.{rank}").write_text(finding or "ran")


if __name__ == "__main__":
    # Each list of scenarios, joined by "+", is a job of its own.
    folder, *jobs = sys.argv[1:]
    launcher = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    for job in jobs:
        store = dist.PrefixStore(job, launcher)
        dist.init_process_group("gloo", store=store, rank=int(os.environ["RANK"]), world_size=2)
        for name in job.split("+"):
            run(name, folder)
        dist.destroy_process_group()
