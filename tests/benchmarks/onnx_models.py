"""The benchmarks' ONNX files. Each is exported or downloaded once, and kept beside the results."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from common import QUICK, folder_for

ARCHITECTURES = ("bert", "bert_base", "densenet121", "gpt2", "llama", "mobilenet_v3", "resnet50", "swin_t")
EXPORTED = [f"{name}.{exporter}" for name in ARCHITECTURES for exporter in ("dynamo", "script")]
PUBLISHED = {
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
SMALLEST = "mobilenet_v3.script"

# Speech models cannot run on random inputs. Piper's scales turn its noise off.
PHONEMES = np.arange(1, 33)[None]
INPUTS: dict[str, dict[str, Any]] = {
    "kokoro": {"input_ids": PHONEMES, "style": np.full((1, 256), 0.1, "f"), "speed": np.ones(1, "f")},
    "piper": {"input": PHONEMES, "input_lengths": [PHONEMES.size], "scales": np.array([0, 1, 0], "f")},
}


def obtain(binary: str, chosen: list[str], usual: Iterable[str]) -> list[Path]:
    """The user may have chosen some, by these names or as .onnx files."""
    folder = folder_for(binary) / "models"
    folder.mkdir(exist_ok=True)
    names = chosen or ([SMALLEST] if QUICK else usual)
    paths = {name: Path(name) if name.endswith(".onnx") else folder / f"{name}.onnx" for name in names}
    missing = {name: path for name, path in paths.items() if not (path.exists() or name.endswith(".onnx"))}
    for name in missing.keys() & PUBLISHED.keys():
        path = missing.pop(name)
        if name in INPUTS:
            np.savez(path.with_suffix(".npz"), **INPUTS[name])
        path.unlink(missing_ok=True)  # The download cache may have been emptied.
        path.symlink_to(hf_hub_download(*PUBLISHED[name]))
    if missing:  # In its own process, so that PyTorch stays out of the one that measures.
        command = [sys.executable, Path(__file__).with_name("export.py"), *missing.values()]
        subprocess.run(list(map(str, command)), stdout=sys.stderr, check=True)
    return list(paths.values())


def inputs_of(model: Path) -> Path | None:
    path = model.with_suffix(".npz")
    return path if path.exists() else None


def count_ops(model: Path) -> int:
    """With those in the bodies of If and Loop, but without Constant."""

    def count(graph: onnx.GraphProto) -> int:
        bodies = (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
        return sum(node.op_type != "Constant" for node in graph.node) + sum(map(count, bodies))

    return count(onnx.load(model, load_external_data=False).graph)
