"""A compile's work grows as its graph does. Valgrind counts the instructions, which no load disturbs."""

import re
import subprocess

import onnx

from harness import BINARY
from oracle import parse


def unrolled_rnn(steps):
    parts = ", ".join(f"x{i}" for i in range(steps))
    cells = "\n".join(f"c{i} = Concat<axis=1>(x{i}, h{i})  h{i + 1} = MatMul(c{i}, w)" for i in range(steps))
    return parse(f"""(float[b,{2 * steps}] x, float[b,2] h0, float[4,2] w) => (float[b,2] h{steps}) {{
        {parts} = Split<axis=1>(x)  {cells} }}""")


def test_ten_times_the_steps_of_an_rnn_take_at_most_thirteen_times_the_work(tmp_path):
    def instructions(steps):
        onnx.save(unrolled_rnn(steps), tmp_path / "in.onnx")
        counts = tmp_path / "counts"
        command = ["valgrind", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={counts}"]
        command += [BINARY, "compile", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx"]
        subprocess.run(command, check=True, capture_output=True, env={"PATH": "/usr/bin"})
        return int(re.search(r"^summary: (\d+)", counts.read_text(), re.MULTILINE)[1])

    # Rewrites look into a Split of up to 256 parts, and leave a wider one alone.
    start = instructions(2)
    few, some, many = (instructions(steps) - start for steps in (25, 250, 2500))
    assert max(some / few, many / some) <= 13
