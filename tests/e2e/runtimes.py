"""ONNX Runtime in the version of this process, and in an older one, whose fused kernels differ."""

import contextlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

import onnx
import onnxruntime

from oracle import session

OLDER = "1.23.2"  # `./run test` installs it.


def run_here(model, cases):
    """For each case of inputs, the outputs or what went wrong."""
    loaded, results = session(onnx.load_from_string(model)), []
    for feeds in cases:
        try:
            results.append(loaded.run(None, feeds))
        except Exception as error:  # The runtime's errors share no base class.
            results.append(str(error))
    return results


@contextlib.contextmanager
def older_runtime():
    """Gives a function like run_here."""
    env = os.environ | {"PYTHONPATH": str(Path(sys.prefix, f"onnxruntime-{OLDER}"))}
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, __file__], stdin=pipe, stdout=pipe, env=env) as process:
        assert pickle.load(process.stdout) == OLDER

        def run(*arguments):
            _send(arguments, process.stdin)
            return pickle.load(process.stdout)

        yield run


def _send(message, pipe):
    pickle.dump(message, pipe)
    pipe.flush()


if __name__ == "__main__":
    _send(onnxruntime.__version__, sys.stdout.buffer)
    while sys.stdin.buffer.peek():
        model, cases = pickle.load(sys.stdin.buffer)
        try:
            _send(run_here(model, cases), sys.stdout.buffer)
        except Exception as error:  # It does not load.
            _send([str(error)] * len(cases), sys.stdout.buffer)
