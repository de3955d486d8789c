"""Sends a rank's long list of collectives as its digest, where another rank of the job has sent the list."""

import hashlib
import random
import time
from collections.abc import Callable

from graphkiln.v1.compiler_pb2 import CheckRanksRequest, CheckRanksResponse
from graphkiln.v1.ranks_pb2 import RankReport

_LONGEST_PLAIN_REQUEST = 4096
_RANKS_IN_A_SECOND = 16384
_LONGEST_PAUSE = 5


def send_briefly(
    request: CheckRanksRequest, send: Callable[[CheckRanksRequest], CheckRanksResponse]
) -> CheckRanksResponse:
    if not request.report.collectives or request.ByteSize() <= _LONGEST_PLAIN_REQUEST:
        return send(request)
    brief = with_digest(request)
    if not (answer := send(brief)).report_is_missing:
        return answer
    # Ranks that come together are all told so. Spread out, only the first few of them send the list.
    # The job's own random state is not ours to draw from.
    spread = min(request.report.world_size / _RANKS_IN_A_SECOND, _LONGEST_PAUSE)
    time.sleep(random.SystemRandom().uniform(0, spread))
    return send(request) if (answer := send(brief)).report_is_missing else answer


def with_digest(request: CheckRanksRequest) -> CheckRanksRequest:
    brief = CheckRanksRequest()
    brief.CopyFrom(request)
    positions: dict[tuple[int, int], int] = {}
    for collective in brief.report.collectives:
        if collective.HasField("root"):
            collective.root = positions.setdefault((collective.channel, collective.root), len(positions))
    content = RankReport(collectives=brief.report.collectives).SerializeToString()
    brief.report.ClearField("collectives")
    brief.report.list_digest = hashlib.sha256(content).hexdigest()
    brief.report.roots.extend(root for _, root in positions)
    return brief
