"""The rank reports of a job with pipeline, data and tensor parallelism, laid out as Megatron does."""

import functools
import hashlib

from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1.ranks_pb2 import RankReport

STAGES, TENSOR_RANKS = 8, 8
_WORLD, _TENSOR, _DATA = range(3)  # The links to the stages before and after come next.
_PER_MICROBATCH = 64


class LargeJob:
    """Each stage runs one forward and one backward pass in turn, with weights sharded among replicas.
    Groups, peers and roots differ from rank to rank."""

    def __init__(self, name, replicas, collectives, odd_rank=None):
        self.name, self.replicas, self.collectives, self.odd_rank = name, replicas, collectives, odd_rank
        self._stage_size = replicas * TENSOR_RANKS
        self.world_size = STAGES * self._stage_size

    def report(self, rank):
        """A serialised CheckRanksRequest. The odd rank's last gradient has another shape."""
        head, roots = self._head(rank)
        return self._request(head.SerializeToString() + self._list(rank, roots))

    def brief_report(self, rank):
        """The same, with a digest for its list."""
        head, roots = self._head(rank)
        head.list_digest = _digest(self._list(rank, range(len(roots))))
        head.roots.extend(roots)
        return self._request(head.SerializeToString())

    def question(self, rank, **fields):
        return pb.CheckRanksRequest(job=self.name, waiting_rank=rank, **fields).SerializeToString()

    def _head(self, rank):
        stage, place = divmod(rank, self._stage_size)
        first = rank - place % TENSOR_RANKS
        peers = range(rank - place + place % TENSOR_RANKS, rank - place + self._stage_size, TENSOR_RANKS)
        head = RankReport(rank=rank, world_size=self.world_size, lists_every_transfer=True)
        head.channels.add(name="nccl group 0")
        head.channels.add(name=f"nccl group tensor {first}", ranks=range(first, first + TENSOR_RANKS))
        head.channels.add(name=f"nccl group data {peers[0]}", ranks=peers)
        for other in _neighbours(stage):
            peer = rank + (other - stage) * self._stage_size
            for ends in ((rank, peer), (peer, rank)):
                name = "nccl group pipeline {}, {} to {}".format(place, *ends)
                head.channels.add(name=name, ranks=sorted(ends), point_to_point=True)
        return head, [first, peers[0]]

    def _list(self, rank, roots):
        start = RankReport()
        for group, root in zip((_TENSOR, _DATA), roots, strict=True):
            start.collectives.add(op="broadcast", channel=group, root=root)
        rest = _steps(rank // self._stage_size, self.collectives - len(roots), rank == self.odd_rank)
        return start.SerializeToString() + rest

    def _request(self, report):
        return pb.CheckRanksRequest(job=self.name).SerializeToString() + _report_field(report)


@functools.cache
def _digest(content):
    return hashlib.sha256(content).hexdigest()


def _neighbours(stage):
    return [other for other in (stage - 1, stage + 1) if 0 <= other < STAGES]


def _report_field(report):
    """Without parsing it, which would take longer than all that the server does."""
    header, size = bytearray([pb.CheckRanksRequest.REPORT_FIELD_NUMBER << 3 | 2]), len(report)
    while size >= 128:
        header.append(size % 128 + 128)
        size //= 128
    return bytes([*header, size]) + report


@functools.cache
def _steps(stage, count, is_odd):
    steps = RankReport()

    def add(op, channel, line, shape="[4096,2,12288]", **parts):
        node, source = f"{op}_{len(steps.collectives)}", f"transformer_block.py:{line}"
        steps.collectives.add(
            op=op,
            channel=channel,
            dtype="bf16",
            shape=shape,
            bytes=3 << 26,
            node=node,
            source=source,
            **parts,
        )

    def transfer(op, other):
        if other in _neighbours(stage):
            link = _DATA + 1 + 2 * _neighbours(stage).index(other) + (op == "recv")
            add(op, link, 40, shape="", overlap=int(op == "send"))

    def run(direction):
        transfer("recv", stage - direction)
        for layer in range(4):
            add("all_gather", _DATA, 100 + layer, shape=f"[{stage + 1},589824]", overlap=3)
            for line in range(6):
                add("all_reduce", _TENSOR, 200 + line, reduce_op="sum")
        transfer("send", stage + direction)

    microbatches = (count - 2) // _PER_MICROBATCH
    warm_up = min(STAGES - 1 - stage, microbatches)
    for direction in [1] * warm_up + [1, -1] * (microbatches - warm_up) + [-1] * warm_up:
        run(direction)
    while len(steps.collectives) < count - 1:
        is_last = len(steps.collectives) == count - 2
        add("reduce_scatter", _DATA, 300, shape="[7]" if is_odd and is_last else "[589824]", reduce_op="avg")
    add("all_reduce", _WORLD, 400, shape="[]", reduce_op="sum")
    return steps.SerializeToString()
