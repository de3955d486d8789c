"""Runs the kernels of a GPU target on tensors of the CPU: the real server, NVRTC and launch code, and then
tests/emulator in the driver's place. In a process that has AddressSanitizer, kernels are built with it."""

import ctypes
import hashlib
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from graphkiln.private_server import nvrtc_libraries
from graphkiln.pytorch import compat, compiler
from graphkiln.pytorch.capture import export, value_types
from graphkiln.pytorch.capture.value_types import is_plain, type_of
from graphkiln.pytorch.runtime.cuda import driver
from graphkiln.pytorch.runtime.executable import Program
from harness import ROOT, Server
from torch_harness import fallbacks_in

SOURCES = ROOT / "tests/emulator"
NVRTC = nvrtc_libraries()[0]
STREAM = 0x7447_0000_0001  # Over 32 bits, as a real one is.
HAS_SANITIZER = "asan" in os.environ.get("LD_PRELOAD", "")
CHECKS = [
    "-fsanitize=alignment,bounds,signed-integer-overflow,integer-divide-by-zero",
    "-fsanitize-undefined-trap-on-error",
]


class Emulator:
    def __init__(self, folder):
        self.folder, self.library, self.sources = folder, folder / "libcuda.so", {}
        sources, headers = sorted(SOURCES.glob("*.cc")), nvrtc_libraries()[-1].parents[1] / "include"
        self.compile("-O2", "-std=c++20", "-isystem", headers, *sources, "-o", self.library)
        self.driver = ctypes.CDLL(self.library, ctypes.RTLD_GLOBAL)
        self.driver.AddTwin.argtypes = (ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p)

    @staticmethod
    def compile(*arguments, **options):
        subprocess.run(
            ["g++", "-shared", "-fPIC", *arguments], check=True, env={"PATH": os.environ["PATH"]}, **options
        )

    def add(self, cubin, text):
        library = self.folder / f"{hashlib.sha256(text.encode()).hexdigest()}.so"
        flags = ["-O0", "-std=c++17", "-w", "-fno-strict-aliasing", "-ffp-contract=off", *CHECKS]
        flags += ["-fsanitize=address"] if HAS_SANITIZER else ["-nostdlib"]
        flags += ["-include", SOURCES / "device.h", "-xc++", "-", "-o", library]
        self.compile(*flags, input=f"{text}\nEXPORT_KERNEL".encode())
        return cubin, len(cubin), bytes(library)

    def add_all(self, executable):
        new = {
            each.binary: executable.prelude + each.source
            for each in executable.kernels
            if each.binary not in self.sources
        }
        with ThreadPoolExecutor(2) as pool:
            for twin in pool.map(self.add, new, new.values()):
                self.driver.AddTwin(*twin)
        self.sources |= new

    def variable(self, name, kind=ctypes.c_uint):
        return kind.in_dll(self.driver, name)

    def stand_in(self, monkeypatch, target="sm_90", is_on_gpu=lambda _: True):
        """The tensors that `is_on_gpu` picks are said to be on a GPU. Each executable joins the result."""
        executables, make_program, launch = [], Program.__init__, driver.Function.launch

        def making(program, executable, slots):
            executables.append(executable)
            self.add_all(executable)
            for kernel in executable.kernels:
                assert re.search(rf"__launch_bounds__\(({kernel.grid.threads}|kThreads)\b", kernel.source)
            make_program(program, executable, slots)

        def typing(value, devices):
            return type_of(value, devices) + " device(cuda:0)" * (is_plain(value) and is_on_gpu(value))

        def launching(function, blocks, threads, argument):
            assert len(argument) == self.driver.ArgumentBytes(function._handle)
            launch(function, blocks, threads, argument)

        monkeypatch.setattr(Program, "__init__", making)
        monkeypatch.setattr(driver.Function, "launch", launching)
        monkeypatch.setattr(export, "type_of", typing)
        monkeypatch.setattr(value_types.DeviceNames, "by_name", lambda _: {"cuda:0": torch.device("cpu")})
        monkeypatch.setattr(driver, "LIBRARY", str(self.library))
        monkeypatch.setattr(compat, "current_stream", lambda _: STREAM)
        monkeypatch.setattr(compiler, "choose_target", lambda *_: target)
        return executables


@pytest.fixture(name="emulator", scope="session")
def session_emulator(tmp_path_factory):
    return Emulator(Path(tmp_path_factory.mktemp("emulator")))


@pytest.fixture(name="nvrtc_server", scope="session")
def session_nvrtc_server():
    with Server(f"--nvrtc-library={NVRTC}", env={"PATH": os.environ["PATH"]}) as running:
        yield running


@pytest.fixture(name="emulated")
def emulated_server(nvrtc_server, emulator, monkeypatch, caplog):
    """Takes the place of `trusted`."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    monkeypatch.setenv("GRAPHKILN_TRUST_SERVER", "1")
    nvrtc_server.executables = emulator.stand_in(monkeypatch)
    yield nvrtc_server
    assert not fallbacks_in(caplog)
