"""A job of eight pipeline stages reports to a real server, and its ranks wait for their verdict."""

import asyncio
import os
import random
import re
import resource
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import grpc

from common import QUICK, header, row
from graphkiln.v1.compiler_pb2 import CheckRanksResponse
from graphkiln.v1.ranks_pb2 import FINDING_AGREED, FINDING_DIFFERENT_SHAPE, FINDING_UNDECIDED

sys.path.append(str(Path(__file__).parents[1] / "e2e"))
from harness import COMPILER, Server
from large_job import LargeJob

COLLECTIVES = 200 if QUICK else 2000
TENTH, FULL = (2, 4) if QUICK else (26, 256)  # Replicas of 64 ranks.
REPORTS_IN_FLIGHT = 32
HOLD = {"milliseconds": 60_000}


@dataclass(frozen=True)
class Case:
    title: str
    has_mismatch: bool = True
    sends_digests: bool = True
    all_hold: bool = False  # Otherwise only the last rank keeps a call open.
    connections: int | None = 16  # None for one from each rank.
    record: str = ""


CASES = (
    Case("correct", has_mismatch=False),
    Case("a mismatch"),
    Case("a mismatch, whole reports", sends_digests=False),
    Case("a mismatch, `--record always`", record="always"),
    Case("a mismatch, `--record on-failure`", record="on-failure"),
    Case("correct, all hold a call", has_mismatch=False, all_hold=True),
)
OWN_CONNECTIONS = Case("the same, each on its own connection", False, all_hold=True, connections=None)


async def play(job: LargeJob, server: Server, case: Case) -> tuple[float, list[bytes]]:
    """Gives the seconds from sending the last report to the last answer, and the waiting ranks' answers."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)]
    channels = [
        grpc.aio.insecure_channel(server.address, options) for _ in range(case.connections or job.world_size)
    ]
    methods: list[grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]]
    methods = [channel.unary_unary(f"/{COMPILER}/CheckRanks") for channel in channels]
    last = job.odd_rank or 0  # Or the fault would end the job before all have reported.
    ranks = [rank for rank in range(job.world_size) if rank != last]
    random.Random(1).shuffle(ranks)
    waiting = []

    async def wait(rank: int) -> bytes:
        while True:
            answer: bytes = await methods[rank % len(methods)](job.question(rank, hold=HOLD))
            if CheckRanksResponse.FromString(answer).verdict.finding != FINDING_UNDECIDED:
                return answer

    async def report(some: list[int]) -> None:
        for rank in some:
            send = methods[rank % len(methods)]
            if (
                not case.sends_digests
                or CheckRanksResponse.FromString(await send(job.brief_report(rank))).report_is_missing
            ):
                await send(job.report(rank))
            if case.all_hold or rank == last:
                waiting.append(asyncio.create_task(wait(rank)))

    await asyncio.gather(*(report(ranks[first::REPORTS_IN_FLIGHT]) for first in range(REPORTS_IN_FLIGHT)))
    while server.metrics()["graphkiln_held_rank_calls"] < len(waiting):
        await asyncio.sleep(0.1)
    start = time.monotonic()
    await report([last])
    answers = await asyncio.gather(*waiting)
    seconds = time.monotonic() - start
    await asyncio.gather(*(channel.close() for channel in channels))
    return seconds, answers


def measure(binary: str, replicas: int, case: Case) -> None:
    odd_rank = 64 * replicas * 2 // 3 if case.has_mismatch else None
    job = LargeJob("large", replicas, COLLECTIVES, odd_rank)
    with tempfile.TemporaryDirectory() as dumps:
        flags = ["--dump-dir", dumps, "--record", case.record] if case.record else []
        with Server(*flags, program=(binary,)) as server:
            seconds, answers = asyncio.run(play(job, server, case))
            metrics, status = server.metrics(), Path(f"/proc/{server.process.pid}/status").read_text()
        blocks = {entry.inode(): entry.stat().st_blocks for entry in os.scandir(dumps)}
    verdicts = [CheckRanksResponse.FromString(answer).verdict for answer in answers]
    assert {each.finding for each in verdicts} == {FINDING_DIFFERENT_SHAPE if odd_rank else FINDING_AGREED}
    assert odd_rank is None or [odd_rank] in [party.ranks for party in verdicts[0].parties]
    row(
        f"{job.world_size:,}",
        case.title,
        seconds,
        metrics["process_cpu_seconds_total"],
        metrics["graphkiln_rank_judging_seconds_total"],
        round(metrics["graphkiln_jobs_size_bytes"] / 2**20),
        int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) // 1024,
        sum(blocks.values()) // 2048,
        max(map(len, answers)),
    )


def main() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    header(
        *("ranks", "case", "verdict after, s", "CPU, s", "of it judging"),
        *("reports, MiB", "peak, MiB", "disk, MiB", "answer, bytes"),
    )
    for replicas, cases in ((TENTH, (*CASES, OWN_CONNECTIONS)), (FULL, CASES)):
        for case in cases:
            measure(sys.argv[1], replicas, case)


if __name__ == "__main__":
    main()
