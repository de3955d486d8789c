"""Sends good, bad, cancelled and oversized requests to three replicas with their proxy and their store.

Meanwhile 1,000 ranks connect at once, a replica is killed, and then the store. It fails on a failed call or a
wrong answer, and unless what the replicas hold levels off.

soak.py [MINUTES]    The allocator alone grows for some minutes, so a run of under ten may be found to rise.
"""

import collections
import random
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import grpc

from burst import report_at_once
from cluster import Cluster
from deployment import final_finding
from graphkiln.v1.ranks_pb2 import FINDING_AGREED
from harness import Server, wait_until
from soak_calls import KINDS, Targets

# The stores are small, so that they fill early and then evict all the time.
STORES = ["memory-cache", "cache", "dump", "record", "jobs"]
FLAGS = [f"--{store}-max-bytes=2MiB" for store in STORES]
FLAGS += ["--kernel-cache-max-bytes=256KiB", "--max-request-bytes=2MiB", "--max-nodes=10000", "--threads=2"]
FLAGS += ["--max-queue=2", "--job-expiry=30", "--drain-delay=0", "--log-level=off"]
CLIENTS, PAUSE, SAMPLE_COUNT, BURST = 6, 0.1, 60, 1000


class Fleet:
    """The last replica is the one that is killed."""

    def __init__(self, cluster, folder):
        self._cluster, self._folder = cluster, folder
        self._store = cluster.start_store()
        self.replicas = [self._start(ordinal) for ordinal in range(3)]
        self.survivors = self.replicas[:2]
        self.proxy = cluster.start_proxy(stdout=subprocess.DEVNULL).wait_for_checks(0, 1, 2)
        self._drops = self.proxy.total("check_up_down_total")

    def _start(self, ordinal):
        return self._cluster.start_replica(ordinal, *FLAGS, TMPDIR=self._folder)

    def _each(self, metric):
        return [replica.metrics()[f"graphkiln_{metric}"] for replica in self.replicas]

    def burst(self):
        outcomes = report_at_once(self._cluster, self.proxy, "burst", BURST)
        assert outcomes == {"OK": BURST}, outcomes
        assert final_finding(self._cluster.client(self.proxy), "burst") == FINDING_AGREED
        assert self.proxy.total("check_up_down_total") == self._drops, "the burst dropped a replica"

    def kill_replica(self):
        self.replicas[2].process.kill()
        self.proxy.wait_for(2)

    def restart_replica(self):
        self.replicas[2] = self._start(2)
        self.proxy.wait_for(3)

    def kill_store(self):
        assert all(self._each("store_hits_total")), "a replica had no hit in the store"
        self._store.kill()
        wait_until(lambda: not any(self._each("store_up")))

    def restart_store(self):
        hits = self._each("store_hits_total")
        self._store = self._cluster.start_store()
        wait_until(lambda: all(map(float.__gt__, self._each("store_hits_total"), hits)))

    def purge(self):
        self._cluster.client(self.proxy, token_file=self._cluster.operators).purge_cache()
        wait_until(lambda: all(self._each("store_last_purge_timestamp_seconds")))

    def stop(self):
        assert self.proxy.total("check_up_down_total") == self._drops + 1, "a healthy replica was dropped"
        assert not any(self._each("store_rejections_total")), "the store gave a wrong entry"
        for replica in self.replicas:
            replica.process.terminate()
        assert [replica.process.wait(timeout=20) for replica in self.replicas] == [0, 0, 0]


# By the sample that they come before.
EVENTS = {
    5: Fleet.burst,
    20: Fleet.kill_replica,
    25: Fleet.restart_replica,
    32: Fleet.kill_store,
    37: Fleet.restart_store,
    42: Fleet.purge,
}


def keep_calling(targets, seed, done):
    choose, outcomes = random.Random(seed), collections.Counter()
    while not done.wait(choose.expovariate(1 / PAUSE)):
        [kind] = choose.choices(list(KINDS), [weight for weight, _ in KINDS.values()])
        outcome = "OK"
        try:
            kind(targets, choose)
        except grpc.RpcError as error:
            outcome = error.code().name
        except Exception as error:
            outcome = f"{error!r:.80}"
        outcomes[kind, outcome] += 1
    return outcomes


def levels(replicas, folder):
    kibibytes = int(subprocess.run(["du", "-sk", folder], capture_output=True).stdout.split()[0])
    found = {"disk MiB": kibibytes / 1024}
    for ordinal, metrics in enumerate(replica.metrics() for replica in replicas):
        found[f"resident MiB of {ordinal}"] = metrics["process_resident_memory_bytes"] / 2**20
        found[f"descriptors of {ordinal}"] = metrics["process_open_fds"]
        found[f"threads of {ordinal}"] = metrics["process_threads"]
        found[f"metric series of {ordinal}"] = len(metrics)
    return found


def run(minutes):
    done, samples = threading.Event(), []
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(Path(folder)) as cluster,
        Server("--memory-cache-max-bytes=0", "--record=off", "--log-level=off") as reference,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        fleet = Fleet(cluster, folder)
        targets = Targets(cluster, fleet.proxy, fleet.survivors, reference)
        clients = [pool.submit(keep_calling, targets, seed, done) for seed in range(CLIENTS)]
        try:
            while len(samples) < SAMPLE_COUNT:
                if event := EVENTS.get(len(samples)):
                    print(f"== {event.__name__}", flush=True)
                    event(fleet)
                time.sleep(minutes * 60 / SAMPLE_COUNT)
                samples.append(levels(fleet.survivors, folder))
        finally:
            done.set()
        outcomes = sum((client.result() for client in clients), collections.Counter())
        fleet.stop()
    return outcomes, samples


def main(minutes):
    outcomes, samples = run(minutes)
    faults = []
    for (kind, outcome), count in sorted(outcomes.items(), key=lambda item: item[0][0].__name__):
        print(f"{kind.__name__}: {count} {outcome}")
        if outcome not in ("OK", *KINDS[kind][1]):
            faults.append(f"{kind.__name__} got {outcome}")
    print(f"{outcomes.total()} calls. The median of each sixth of the time:")
    part = SAMPLE_COUNT // 6
    for name in samples[0]:
        medians = [median(each[name] for each in samples[i : i + part]) for i in range(0, SAMPLE_COUNT, part)]
        print(f"{name:20}", *(f"{value:8.1f}" for value in medians))
        if medians[-1] > (medians[0] if "metric series" in name else 1.1 * max(medians[1:3]) + 1):
            faults.append(f"{name} went on rising")
    sys.exit("; ".join(faults) or 0)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 30)
