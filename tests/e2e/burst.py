"""A job whose ranks all connect at once, each on a connection of its own and with no retry."""

import asyncio
import collections
import resource

import grpc

from cluster import AUTHORIZED
from deployment import rank_report
from harness import COMPILER


def report_at_once(cluster, proxy, job, ranks):
    """Counts the calls by how they ended."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    async def report(channel, rank):
        request = rank_report(job, rank, ranks).SerializeToString()
        call = channel.unary_unary(f"/{COMPILER}/CheckRanks")
        return (await call(request, metadata=[*AUTHORIZED, cluster.route(job)], timeout=120).code()).name

    async def report_all():
        channels = [grpc.aio.secure_channel(proxy.address, *cluster.channel_settings) for _ in range(ranks)]
        outcomes = await asyncio.gather(*map(report, channels, range(ranks)))
        await asyncio.gather(*(channel.close() for channel in channels))
        return outcomes

    return collections.Counter(asyncio.run(report_all()))
