"""Compiles a chain of matrix products whose weights, as external data, have 5.4 GB.

Usage: weights.py BINARY
The model and its result need 11 GB of disk, and are removed afterwards.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from common import QUICK, finish, folder_for, header, row, start

LAYERS, WIDTH = 2 if QUICK else 80, 4096


def write_model(path: Path) -> None:
    ends = ("v0", f"v{LAYERS}")
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", WIDTH]) for name in ends)
    graph = helper.make_graph([], "weights", [x], [y])
    matrix = np.random.default_rng(0).standard_normal((WIDTH, WIDTH), np.float32)
    with path.with_suffix(".data").open("wb") as file:
        for i in range(LAYERS):
            weight = graph.initializer.add(name=f"w{i}", data_type=onnx.TensorProto.FLOAT, dims=matrix.shape)
            weight.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": Path(file.name).name, "offset": file.tell(), "length": matrix.nbytes}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            (matrix + i).tofile(file)  # Equal weights would be stored once.
            graph.node.add(op_type="MatMul", input=[f"v{i}", weight.name], output=[f"product{i}"])
            graph.node.add(op_type="Relu", input=[f"product{i}"], output=[f"v{i + 1}"])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory(dir=folder_for(binary)) as folder:  # /tmp may be in memory.
        source, target = Path(folder, "in.onnx"), Path(folder, "out.onnx")
        write_model(source)
        began = time.perf_counter()
        _, megabytes = finish(start(binary, "compile", source, "-o", target))
        seconds, written = time.perf_counter() - began, Path(f"{target}.data").stat().st_size
    header("weights written (GB)", "seconds", "peak (MB)")
    row(f"{written / 1e9:.1f}", seconds, round(megabytes))


if __name__ == "__main__":
    main(sys.argv[1])
