"""What the benchmarks share: the quick setting, Markdown tables, and a process's peak memory."""

import os
import subprocess
from pathlib import Path

QUICK_VARIABLE = "BENCHMARKS_QUICK"
QUICK = bool(os.environ.get(QUICK_VARIABLE))


def folder_for(binary: str, quick: bool = QUICK) -> Path:
    """A quick run has its own, so that it replaces no real result."""
    folder = Path(binary).absolute().parent / ("benchmarks/quick" if quick else "benchmarks")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def header(*titles: str) -> None:
    row(*titles)
    row(*["---"] * len(titles))


def start(*command: str | Path, own_group: bool = False) -> subprocess.Popen[str]:
    """Under GNU time, since this script's own memory would count in a child's rusage."""
    timed = ["/usr/bin/time", "-f%M", *command]
    pipe = subprocess.PIPE
    return subprocess.Popen(timed, stdout=pipe, stderr=pipe, text=True, start_new_session=own_group)


def finish(process: subprocess.Popen[str]) -> tuple[str, float]:
    """Its output, and its peak in MiB."""
    output, log = process.communicate()
    if process.returncode:
        raise ChildProcessError(log)
    return output, int(log.split()[-1]) / 1024
