"""`seeds.py FOLDER` writes what each fuzzer starts from. tests/e2e must be on PYTHONPATH."""

import hashlib
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import rewrite_cases
from graphkiln.v1.stored_pb2 import StoredFile
from harness import BINARY, ROOT, SAMPLES

LARGEST = 8192


def add(target, content):
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    if len(content) <= LARGEST:
        (folder / hashlib.sha1(content).hexdigest()).write_bytes(content)


def add_request_of(content, suffix, *flags):
    with tempfile.TemporaryDirectory() as folder:
        source, request = Path(folder, "in" + suffix), Path(folder, "request.dat")
        source.write_bytes(content)
        command = [BINARY, "compile", source, "-o", source, "--save-request", request, *flags]
        subprocess.run(command, capture_output=True)
        if request.exists():
            add("Request", StoredFile.FromString(request.read_bytes()).request)


def add_texts():
    files = [*ROOT.glob("tests/fuzz/*.ir"), *SAMPLES.glob("*.ir")]
    for file in files:
        for text in file.read_bytes().split(b"\n\n"):
            add("Text", text)
            add_request_of(text, ".ir", "--kernel-target=x86-64", "--bound=s77=9", "--memory-budget=1MiB")
    for text in rewrite_cases.ALL_CASES.values():
        add("Text", text.encode())
        add_request_of(text.encode(), ".ir", "--streams=2", "--target-opset=23")


def add_models():
    for title in rewrite_cases.CASES:
        add("Onnx", rewrite_cases.model_of(title).SerializeToString())
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    # One for each op, and once more with constant inputs, which reaches the op's evaluation.
    for case in {case.model.graph.node[-1].op_type: case for case in cases[::-1]}.values():
        add("Onnx", case.model.SerializeToString())
        graph = case.model.graph
        for value, array in zip(graph.input, case.data_sets[0][0], strict=True):
            if hasattr(array, "shape"):
                graph.initializer.append(numpy_helper.from_array(array, value.name))
        graph.ClearField("input")
        add("Onnx", case.model.SerializeToString())
        add_request_of(case.model.SerializeToString(), ".onnx")


def add_stored():
    for file in SAMPLES.glob("*.dat"):
        add("Record", file.read_bytes())
    add("Record", b"".join(file.read_bytes() for file in sorted(SAMPLES.glob("*.report.dat"))))
    add("CacheEntry", b"3\n6\nresult5\norder7\nwarning")
    add("Csv", b"id,lower,upper,size\na,0,3,4\nb,1,2,8\nc,2,5,4\nd,4,6,12\n")
    add("Csv", b'\xef\xbb\xbfTitle\r\n\r\nSize;ID;Upper;Lower;offset;note\r\n512.0;"a;""b";3;0;;x\r\n')


if __name__ == "__main__":
    add_texts()
    add_models()
    add_stored()
