"""What replicas share through the store: results, kernels, traces, compiles in flight and purges."""

import random
import shutil

import grpc
import pytest

import graphkiln
from graphkiln.v1 import compiler_pb2 as pb
from graphkiln.v1.traces_pb2 import FindTraceRequest, FindTraceResponse, StoreTraceRequest
from harness import BINARY, chain, executable_of, one_kernel, run, run_json, wait_until
from store import SECRET, Gate, Replica, Replicas

HIT, MISS, MERGED = pb.CACHE_RESULT_HIT, pb.CACHE_RESULT_MISS, pb.CACHE_RESULT_MERGED
GRAPH, OTHER_GRAPH = chain(["Relu", "Identity"]), chain(["Neg", "Identity"])


@pytest.fixture
def replicas(tmp_path):
    with Replicas(tmp_path) as running:
        yield running


@pytest.fixture
def store(replicas):
    return replicas.store()


@pytest.fixture
def gate(tmp_path):
    yield (gate := Gate(tmp_path))
    gate.open()


def answer(call):
    return pb.CompileResponse.FromString(call.result(timeout=60))


def two_callers(replicas):
    """A flag for the servers, and what gives one caller's client."""
    tokens = {name: f"{name} a-token-for-{name}-in-this-test\n" for name in ("ann", "bob")}
    flag = f"--token-file={replicas.file('callers', ''.join(tokens.values()))}"
    return flag, lambda server, name: graphkiln.Client(
        server.address, token_file=replicas.file(name, tokens[name])
    )


def purge(replica):
    return run_json("purge", "--server", replica.address)


def name_of_purge(replica):
    found = replica.method("FindTrace")(FindTraceRequest(key="0").SerializeToString())
    return FindTraceResponse.FromString(found).maker.purge


def test_a_result_and_its_kernels_serve_other_replicas_and_later_ones(replicas, store):
    first = replicas.start(store.url, "--record=off")
    made = first.send(one_kernel())
    assert (made.cache, first.kernels_compiled(), first.store_metric("writes_total")) == (MISS, 1, 2)
    first.stop()

    second = replicas.start(store.url, "--memory-cache-max-bytes=0")
    found = second.send(one_kernel())
    assert (found.cache, found.result) == (HIT, made.result)
    assert len(second.records()) == 1
    # Another graph, with the same kernel.
    other = second.send(one_kernel(size=11))
    assert (other.cache, second.kernels_compiled()) == (MISS, 0)
    assert executable_of(other).kernels[0].binary == executable_of(made).kernels[0].binary
    assert all(store.admin.ttl(name) > 86400 for name in store.values())
    assert not store.values("lease")


def test_a_large_result_comes_back_whole(replicas, store):
    build, size = graphkiln.GraphBuilder(), 12 << 20
    constant = build.constant("u8", [size], random.Random(0).randbytes(size))
    request = pb.CompileRequest(
        graph=build.finish(build.op("Add", build.input("x", f"u8[{size}]"), constant))
    )
    made, found = (replicas.start(store.url).send(request) for _ in range(2))
    assert (found.cache, found.result == made.result) == (HIT, True)


def test_bypass_leaves_results_alone_and_refresh_writes(replicas, store):
    replica = replicas.start(store.url)
    replica.send(chain(["Relu"], cache=pb.CACHE_MODE_BYPASS))
    assert not store.values()
    for _ in range(2):
        assert replica.send(chain(["Relu"], cache=pb.CACHE_MODE_REFRESH)).cache == MISS
    assert replicas.start(store.url).send(chain(["Relu"])).cache == HIT


def test_another_build_or_secret_shares_nothing(replicas, store, tmp_path):
    replicas.start(store.url).send(GRAPH)
    program = shutil.copy(BINARY, tmp_path / "graphkiln")
    with open(program, "ab") as file:
        file.write(b"\0")
    for other in (replicas.start(store.url, program=[program]), replicas.start(store.url, secret="x" * 32)):
        assert other.send(GRAPH).cache == MISS
        assert other.store_metric("rejections_total") == 0
    assert len(store.values()) == 3
    assert not any(SECRET.encode() in name + value for name, value in store.values().items())


def test_a_trace_reaches_its_caller_on_any_replica_and_no_other_caller(replicas, store):
    flag, client = two_callers(replicas)

    def find(replica, name):
        return client(replica, name).find_trace(FindTraceRequest(key="abc"), timeout=30).trace

    first, second, third = (replicas.start(store.url, flag) for _ in range(3))
    client(first, "ann").store_trace(StoreTraceRequest(key="abc", trace=b"ann's"), timeout=30)
    assert (find(second, "ann"), find(second, "bob")) == (b"ann's", b"")

    # Bob can also write to the store, and puts his trace in the place of Ann's.
    [anns] = store.values()
    client(first, "bob").store_trace(StoreTraceRequest(key="abc", trace=b"bob's"), timeout=30)
    [bobs] = store.values().keys() - {anns}
    store.admin.copy(bobs, anns, replace=True)
    assert (find(third, "ann"), find(third, "bob")) == (b"", b"bob's")
    assert third.store_metric("rejections_total") == 1


def test_no_entry_is_believed_that_was_changed_or_moved(replicas, store):
    replica = replicas.start(store.url, "--memory-cache-max-bytes=0", "--kernel-cache-max-bytes=0")
    replica.send(one_kernel(op="abs"))
    foreign = store.values()
    expected = replica.send(one_kernel()).result
    genuine = {name: value for name, value in store.values().items() if name not in foreign}
    assert len(genuine) == 2

    def swapped(value):
        """A kernel for a kernel, and a result for a result."""
        return next(other for other in foreign.values() if other[:4] == value[:4])

    forgeries = [
        swapped,
        lambda value: swapped(value)[:-64] + value[-64:],
        lambda value: value[:200] + bytes([value[200] ^ 1]) + value[201:],
        lambda value: value[:-64],
        lambda value: b"",
    ]
    for count, forge in enumerate(forgeries, start=1):
        store.admin.mset({name: forge(value) for name, value in genuine.items()})
        response = replica.send(one_kernel())
        assert (response.cache, response.result, replica.kernels_compiled()) == (MISS, expected, 2 + count)
        assert store.values() == foreign | genuine
    for name in genuine:
        store.admin.delete(name)
        store.admin.lpush(name, "of another type")
    assert replica.send(one_kernel()).result == expected
    assert replica.send(one_kernel()).cache == HIT
    assert replica.store_metric("rejections_total") >= 12
    wait_until(lambda: "no replica has written" in replica.log())


# Thirteen beats take longer than a lease lasts without them.
@pytest.mark.parametrize("beats", [2, pytest.param(13, marks=pytest.mark.slow)])
def test_equal_requests_on_three_replicas_compile_once(replicas, store, gate, beats):
    holder, *others = (replicas.start(store.url, gate.flag) for _ in range(3))
    calls = [holder.start(one_kernel())]
    wait_until(gate.begun)
    [(lease, first_beat)] = store.values("lease").items()
    calls += [replica.start(one_kernel()) for replica in others for _ in range(2)]
    wait_until(lambda: int(store.admin.get(lease).split()[1]) > int(first_beat.split()[1]) + beats)
    wait_until(lambda: not any(each.metrics()["graphkiln_compile_memory_leased_bytes"] for each in others))
    gate.open()
    answers = [answer(call) for call in calls]
    assert [each.cache for each in answers] == [MISS] + [MERGED] * 4
    assert all(each.result == answers[0].result for each in answers)
    assert (gate.begun(), [replica.compiles() for replica in others]) == (1, [0, 0])
    assert [replica.store_metric("waits_total") for replica in others] == [1, 1]


@pytest.mark.slow
def test_one_waiter_takes_over_from_a_killed_holder(replicas, store, gate):
    holder, *others = (replicas.start(store.url, gate.flag) for _ in range(3))
    lost = holder.start(one_kernel())
    wait_until(gate.begun)
    calls = [replica.start(one_kernel()) for replica in others]
    holder.process.kill()
    holder.process.wait()
    assert lost.code() == grpc.StatusCode.UNAVAILABLE
    gate.open()
    assert sorted(answer(call).cache for call in calls) == sorted([MISS, MERGED])
    assert gate.begun() == 2


@pytest.mark.parametrize("is_genuine", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_lease_that_never_ends_holds_nobody_up(replicas, store, gate, is_genuine):
    holder, waiter = (replicas.start(store.url, gate.flag) for _ in range(2))
    call = holder.start(one_kernel())
    wait_until(gate.begun)
    [(lease, beat)] = store.values("lease").items()
    with pytest.raises(grpc.RpcError):  # A caller that gives up frees the waiting thread.
        waiter.send(one_kernel(), timeout=0.2)
    wait_until(lambda: waiter.metrics()["graphkiln_busy_threads"] == 0)
    gate.open()
    expected = answer(call).result

    store.admin.flushall()
    store.admin.set(lease, beat if is_genuine else b"made up")
    replica = replicas.start(store.url, gate.flag)
    response = replica.send(one_kernel(), timeout=30)
    assert (response.cache, response.result) == (MISS, expected)
    assert replica.store_metric("waits_total") == is_genuine


def test_a_purge_reaches_every_replica(replicas, store, tmp_path):
    """One is connected, one is cut off, and one is stopped."""
    store.admin.execute_command("ACL SETUSER far on >its-password ~* +@all")
    password = f"--cache-password-file={replicas.file('password', 'its-password')}"
    disks = [f"--cache-dir={tmp_path}/{name}" for name in ("near", "far", "stopped")]
    purger, near = replicas.start(store.url), replicas.start(store.url, disks[0])
    far = replicas.start(store.url.replace("//", "//far@"), password, disks[1])
    stopped = replicas.start(store.url, disks[2])
    requests = {near: one_kernel(), far: GRAPH, stopped: OTHER_GRAPH}
    for replica, request in requests.items():
        replica.send(request)
    stopped.stop()
    store.admin.execute_command("ACL SETUSER far off")
    store.admin.client_kill_filter(user="far")
    far.wait_for_store(up=False)
    store.admin.set("another program's", "value")
    old_entries = store.values()

    assert purge(purger)["store_entries"] == len(old_entries) == 4
    assert not store.values()
    assert store.admin.get("another program's") == b"value"
    store.admin.mset(old_entries)  # To bring them back is of no use.
    wait_until(lambda: name_of_purge(near) == name_of_purge(purger) != "")
    wait_until(lambda: near.store_metric("last_purge_timestamp_seconds"))
    assert (near.send(one_kernel()).cache, near.kernels_compiled()) == (MISS, 2)

    assert far.send(GRAPH).cache == HIT  # It cannot know yet.
    store.admin.execute_command("ACL SETUSER far on")
    wait_until(lambda: far.store_metric("last_purge_timestamp_seconds"))
    assert far.send(GRAPH).cache == MISS

    restarted = replicas.start(store.url, disks[2])
    assert restarted.send(OTHER_GRAPH).cache == MISS
    restarted.stop()
    # It is purged once, and then keeps its disk and the purge's name without the store.
    store.kill()
    restarted = replicas.start(store.url, disks[2])
    assert (restarted.send(OTHER_GRAPH).cache, name_of_purge(restarted)) == (HIT, name_of_purge(purger))


def test_a_purge_without_the_store_says_so_and_spreads_later(replicas, store):
    purger, other = replicas.start(store.url), replicas.start(store.url)
    purger.send(GRAPH)
    other.send(OTHER_GRAPH)
    store.kill()
    assert "only this replica is purged" in run("purge", "--server", purger.address, status=1).stderr
    assert purger.send(GRAPH).cache == MISS
    store.start()
    wait_until(lambda: other.store_metric("last_purge_timestamp_seconds"))
    assert other.send(OTHER_GRAPH).cache == MISS


def test_the_store_can_neither_undo_a_purge_nor_make_one_up(replicas, store):
    replica = replicas.start(store.url)
    purge(replica)
    [(name, earlier)] = store.values("purge").items()
    purge(replica)
    latest = store.admin.get(name)
    replica.send(GRAPH)
    for value in (earlier, b"9" + latest[1:], None):
        if value:
            store.admin.set(name, value)
        else:
            store.admin.flushall()
        wait_until(lambda: store.admin.get(name) == latest)
        assert replica.send(GRAPH).cache == HIT


def test_what_is_compiled_during_a_purge_is_not_kept(replicas, store, gate, tmp_path):
    purger, busy = (
        replicas.start(store.url),
        replicas.start(store.url, gate.flag, f"--cache-dir={tmp_path}/c"),
    )
    call = busy.start(one_kernel())
    wait_until(gate.begun)
    purge(purger)
    wait_until(lambda: busy.store_metric("last_purge_timestamp_seconds"))
    gate.open()
    assert answer(call).cache == MISS
    assert not store.values()
    assert (busy.send(one_kernel()).cache, gate.begun()) == (MISS, 2)


def put(client, key, size):
    client.store_trace(StoreTraceRequest(key=f"{key:x}", trace=bytes(size)), timeout=30)


def has(client, key):
    return client.find_trace(FindTraceRequest(key=f"{key:x}"), timeout=30).is_found


@pytest.mark.parametrize("policy", ["allkeys-lru", "noeviction"])
def test_a_caller_who_floods_the_store_pushes_out_only_its_own(replicas, policy):
    store = replicas.store("--maxmemory", "16mb", "--maxmemory-policy", policy)
    flag, client = two_callers(replicas)
    both = [replicas.start(store.url, flag, "--memory-cache-max-bytes=0") for _ in range(2)]
    ann, bobs = client(both[0], "ann"), [client(replica, "bob") for replica in both]
    for key in range(10):
        put(ann, key, 200_000)
    for key in range(200):
        put(bobs[key % 2], key, 200_000)
        assert has(bobs[0], 0)
    assert [has(bobs[0], key) for key in (1, 100, 190)] == [False, False, True]
    put(bobs[0], 200, 13 << 20)
    assert not has(bobs[0], 200)
    assert all(has(ann, key) for key in range(10))
    assert sum(replica.store_metric("share_evictions_total") for replica in both) > 100

    # What is under its share comes in at the other's cost.
    for key in range(10, 22):
        put(ann, key, 200_000)
    assert all(has(ann, key) for key in range(22))
    assert store.admin.info("stats")["evicted_keys"] == 0


def test_a_store_that_other_programs_fill_is_left_to_its_own_policy(replicas):
    store = replicas.store("--maxmemory", "8mb", "--maxmemory-policy", "allkeys-lru")
    flag, client = two_callers(replicas)
    replica = replicas.start(store.url, flag, "--memory-cache-max-bytes=0")
    for key in range(100):
        store.admin.set(f"another program's {key}", bytes(100_000))
    for key in range(5):
        put(client(replica, "ann"), key, 100_000)
    assert [replica.store_metric(name) for name in ("writes_total", "share_evictions_total")] == [5, 0]


def test_a_caller_who_floods_the_kernel_cache_pushes_out_only_its_own(replicas):
    flag, client = two_callers(replicas)
    with Replica(flag) as probe:
        size = len(executable_of(client(probe, "ann").send(one_kernel())).kernels[0].binary)
    with Replica(flag, f"--kernel-cache-max-bytes={int(3.5 * size)}") as server:
        client(server, "ann").send(one_kernel())
        for op in ("abs", "relu", "sqrt", "reciprocal"):
            client(server, "bob").send(one_kernel(op=op))
        client(server, "ann").send(one_kernel(size=11))
        assert server.kernels_compiled() == 5
        client(server, "bob").send(one_kernel(op="abs", size=11))
        assert server.kernels_compiled() == 6
