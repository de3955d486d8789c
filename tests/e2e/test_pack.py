"""`graphkiln pack`, with each placement checked here."""

import csv
import itertools
import random

import pytest

from harness import run, run_json

PLAIN = "id,lower,upper,size\na,0,3,4\né,2,5,4\nc,3,9,4\n"
# At most 4 bytes are live at one time, yet they need 5.
KNOTTED = [(0, 1, 2), (0, 3, 2), (1, 4, 1), (2, 5, 1), (3, 5, 1), (3, 4, 1), (4, 7, 2), (6, 7, 2)]


def write(path, buffers):
    rows = (f"{i},{lower},{upper},{size}\n" for i, (lower, upper, size) in enumerate(buffers))
    path.write_text("id,lower,upper,size\n" + "".join(rows))
    return path


def collide(a, b):
    (lower, upper, size, offset), (other_lower, other_upper, other_size, other_offset) = a, b
    meet = lower < other_upper and other_lower < upper
    return meet and offset < other_offset + other_size and other_offset < offset + size


def checked_height(path):
    with path.open(newline="") as file:
        rows = [
            [int(row[key]) for key in ("lower", "upper", "size", "offset")] for row in csv.DictReader(file)
        ]
    assert not any(collide(a, b) for a, b in itertools.combinations(rows, 2))
    assert min(offset for *_, offset in rows) == 0
    return max(size + offset for *_, size, offset in rows)


def tiling(seed, pieces, height):
    """Cuts up one rectangle, so that the pieces fit `height` with nothing to spare."""
    choose, buffers = random.Random(seed), [(0, 1000, height)]
    while len(buffers) < pieces:
        lower, upper, size = buffers.pop(choose.randrange(len(buffers)))
        if upper - lower > 1 and choose.random() < 0.5:
            cut = choose.randrange(lower + 1, upper)
            buffers += [(lower, cut, size), (cut, upper, size)]
        else:
            cut = choose.randrange(size)
            buffers += [(lower, upper, part) for part in (cut, size - cut) if part]
    return buffers


@pytest.mark.parametrize("seed", range(4))
def test_a_tight_problem_fits_in_any_order_of_rows(tmp_path, seed):
    buffers, placed = tiling(seed, 60, 4096), tmp_path / "placed.csv"
    for rows in (buffers, sorted(buffers), buffers[::-1]):
        report = run_json("pack", write(tmp_path / "in.csv", rows), "-o", placed, "--capacity", "4KiB")
        assert report == {"buffers": 60, "height": checked_height(placed), "lower_bound": 4096}
        assert report["height"] == 4096


def test_impossible_is_said_only_with_a_proof(tmp_path):
    source, placed = write(tmp_path / "in.csv", KNOTTED), tmp_path / "placed.csv"
    assert run_json("pack", source, "-o", placed)["height"] == checked_height(placed) == 5
    earlier = placed.read_bytes()
    for capacity, proof in ((3, "4 are live at one time"), (4, "a complete search found none")):
        error = run("pack", source, "-o", placed, "--capacity", capacity, status=1).stderr
        assert f"impossible, since {proof}; the best found has a height of 5" in error

    write(source, tiling(0, 2000, 1 << 20))
    error = run("pack", source, "-o", placed, "--capacity", 1 << 20, "--effort", 1, status=1).stderr
    assert "was not found; the best has a height of" in error
    assert placed.read_bytes() == earlier


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", ";"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("\n", ",,\n,,,\n\n").rstrip(),
        PLAIN.replace("id,lower,upper,size", 'Buffers of a model\n\n"ID",Lower,UPPER,Size'),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    for name, content in (("plain", PLAIN), ("saved", text)):
        (tmp_path / name).write_bytes(content.encode())
        run("pack", tmp_path / name, "-o", tmp_path / f"{name}.csv")
    assert (tmp_path / "saved.csv").read_text() == (tmp_path / "plain.csv").read_text()
    assert checked_height(tmp_path / "saved.csv") == 8


def test_other_columns_and_odd_ids_are_kept(tmp_path):
    (tmp_path / "in.csv").write_text('size,note,id,upper,lower\n8,"a, ""b""","x\ny",2.0,0\n')
    run("pack", tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    assert (
        tmp_path / "out.csv"
    ).read_text() == 'size,note,id,upper,lower,offset\n8,"a, ""b""","x\ny",2.0,0,0\n'


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no row names the columns"),
        (PLAIN.encode("utf-16"), "UTF-16"),
        (f"{PLAIN}Total,5,17,12\n".encode(), "line 5: it looks like a row of totals"),
        (b"id,lower,size\n", "line 1: there is no column named upper"),
        (b"id,lower,upper,size\na,0,1,1.5\n", 'line 2: size is "1.5"'),
        (b"id,lower,upper,size\na,0,1\n", "line 2: size is missing"),
        (b"id,lower,upper,size\na,2,1,1\n", "line 2: upper is below lower"),
        (b"id,lower,upper,size\na,0,1,-1\n", "line 2: size is negative"),
        (b"id,lower,upper,size\na,0,1,1\n\na,0,1,1\n", 'line 4: the id "a" is on line 2 too'),
        (b"id,lower,upper,size\na,0,1,9223372036854775807\n", "the sizes add up to more than"),
        (b"id,lower,upper,size,offset\na,0,1,1,64\n", "fixed offsets are not supported"),
        (b'id,lower,upper,size\n"a,0,1,1\n', "line 2: a quote is never closed"),
    ],
)
def test_a_bad_table_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "bad.csv").write_bytes(content)
    error = run("pack", tmp_path / "bad.csv", "-o", tmp_path / "out.csv", status=1).stderr
    assert "bad.csv" in error
    assert cause in error
    assert not (tmp_path / "out.csv").exists()
