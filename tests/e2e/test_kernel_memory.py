"""Generated kernels under AddressSanitizer."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest


def library(gcc, name):
    return subprocess.check_output([gcc, f"-print-file-name={name}"], text=True).strip()


@pytest.mark.slow
@pytest.mark.parametrize(
    "tests",
    [
        f"test_torch_{name}.py"
        for name in ("random_clusters", "formulas", "integers", "attention", "tiled", "head_loss")
    ],
)
@pytest.mark.parametrize("gcc", ["gcc", "gcc-11"])
def test_kernels_stay_inside_their_tensors(tmp_path, tests, gcc):
    compiler, used = tmp_path / "cc", tmp_path / "used"
    compiler.write_text(f'#!/bin/sh\ntouch {shlex.quote(str(used))}\nexec {gcc} -fsanitize=address "$@"\n')
    compiler.chmod(0o755)
    settings = {
        "GRAPHKILN_SERVE_KERNEL_COMPILER": str(compiler),
        # The sanitizer looks for C++'s `throw` as it starts, and Python loads that later.
        "LD_PRELOAD": f"{library(gcc, 'libasan.so')} {library(gcc, 'libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    command = [sys.executable, "-m", "pytest", "--capture=sys", Path(__file__).with_name(tests)]
    subprocess.run(command, env=os.environ | settings, check=True)
    assert used.exists()
