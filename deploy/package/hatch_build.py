"""Makes the wheel that has the program in it: the client's package, and `graphkiln` among its scripts."""

import os
import platform
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Debian's packages whose code is in the static program.
_LINKED = """libabsl-dev libc-ares-dev libc6-dev libcivetweb-dev libcli11-dev libfmt-dev libgrpc-dev
    libhiredis-dev libprotobuf-dev libre2-dev libspdlog-dev libssl-dev libstdc++-12-dev nlohmann-json3-dev
    prometheus-cpp-dev zlib1g-dev"""


class ProgramHook(BuildHookInterface[Any]):
    """Builds the program with this machine's libraries, unless GRAPHKILN_STATIC_PROGRAM names a built one."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if program := os.environ.get("GRAPHKILN_STATIC_PROGRAM"):
            tag = f"manylinux_2_28_{platform.machine()}"
            for name in _LINKED.split():
                build_data["extra_metadata"][f"/usr/share/doc/{name}/copyright"] = f"licenses/{name}"
        else:
            program, tag = self._build(), sysconfig.get_platform().replace("-", "_")
        build_data["shared_scripts"] |= {
            program: "graphkiln",
            str(Path(program).with_name("graphkiln-nvrtc")): "graphkiln-nvrtc",
        }
        build_data.update(pure_python=False, tag=f"py3-none-{tag}")

    def _build(self) -> str:
        self._folder = tempfile.TemporaryDirectory()  # It lasts until the wheel is written.
        folder, jobs = self._folder.name, str(len(os.sched_getaffinity(0)))
        subprocess.run(["cmake", "-S", self.root, "-B", folder, "--preset=pip"], check=True)
        subprocess.run(["cmake", "--build", folder, "--parallel", jobs, "--target=graphkiln"], check=True)
        return str(Path(folder, "graphkiln"))
