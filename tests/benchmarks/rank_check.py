"""A job of eight pipeline stages reports to a real server, and its ranks wait for their verdict."""

import asyncio
import os
import random
import re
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
FULL, TENTH = (4, 2) if QUICK else (256, 26)  # Replicas of 64 ranks.
CONNECTIONS, REPORTS_IN_FLIGHT = 16, 32
HOLD = {"milliseconds": 60_000}


@dataclass(frozen=True)
class Case:
    title: str
    replicas: int
    holds: bool = False  # Every rank keeps a call open. Otherwise one rank does.
    has_mismatch: bool = False
    record: str = ""


async def play(job: LargeJob, address: str, holds: bool) -> tuple[float, list[bytes]]:
    """Gives the seconds from sending the last report to the last answer, and the waiting ranks' answers."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_retries", 0)]
    channels = [grpc.aio.insecure_channel(address, options) for _ in range(CONNECTIONS)]
    calls = [channel.unary_unary(f"/{COMPILER}/CheckRanks") for channel in channels]
    straggler = job.odd_rank or 0  # Or the fault would end the job before all have reported.
    ranks = [rank for rank in range(job.world_size) if rank != straggler]
    random.Random(1).shuffle(ranks)
    waiting = []

    async def wait(rank: int) -> bytes:
        while True:
            answer: bytes = await calls[rank % CONNECTIONS](job.question(rank, hold=HOLD))
            if CheckRanksResponse.FromString(answer).verdict.finding != FINDING_UNDECIDED:
                return answer

    async def report(some: list[int]) -> None:
        for rank in some:
            await calls[rank % CONNECTIONS](job.report(rank))
            if holds or rank == straggler:
                waiting.append(asyncio.create_task(wait(rank)))

    await asyncio.gather(*(report(ranks[first::REPORTS_IN_FLIGHT]) for first in range(REPORTS_IN_FLIGHT)))
    start = time.monotonic()
    await report([straggler])
    answers = await asyncio.gather(*waiting)
    seconds = time.monotonic() - start
    await asyncio.gather(*(channel.close() for channel in channels))
    return seconds, answers


def measure(binary: str, case: Case) -> None:
    odd_rank = 64 * case.replicas * 2 // 3 if case.has_mismatch else None
    job = LargeJob("large", case.replicas, COLLECTIVES, odd_rank)
    with tempfile.TemporaryDirectory() as dumps:
        flags = ["--dump-dir", dumps, "--record", case.record] if case.record else []
        with Server(*flags, program=(binary,)) as server:
            seconds, answers = asyncio.run(play(job, server.address, case.holds))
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
    header(
        *("ranks", "case", "verdict after, s", "CPU, s", "judging, s"),
        *("reports, MiB", "peak, MiB", "disk, MiB", "answer, bytes"),
    )
    for replicas in (TENTH, FULL):
        for case in (
            Case("one rank waits", replicas),
            Case("a mismatch", replicas, has_mismatch=True),
            Case("every rank holds a call", replicas, holds=True),
            Case("a mismatch, `--record always`", replicas, has_mismatch=True, record="always"),
            Case("a mismatch, `--record on-failure`", replicas, has_mismatch=True, record="on-failure"),
        ):
            measure(sys.argv[1], case)


if __name__ == "__main__":
    main()
