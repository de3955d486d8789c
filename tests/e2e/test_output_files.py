"""No command loses a file: not by being killed, and not by writing over another."""

import itertools
import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import graphkiln
from harness import BINARY, run
from oracle import parse, session

X = np.arange(32, dtype=np.float32)[None]


def save_model(path, seed, location=None):
    """Compiling transposes the weight, so either model's graph loads with the other's data, and is wrong."""
    model = parse("(float[1,32] x) => (float[1,32] y) { t = Transpose(w)  p = MatMul(x, t)  y = Add(p, b) }")
    weight, bias = (np.random.default_rng(seed).integers(9, size=s).astype("f") for s in [(32, 32), 32])
    model.graph.initializer.extend([numpy_helper.from_array(weight, "w"), numpy_helper.from_array(bias, "b")])
    onnx.save(model, path, save_as_external_data=bool(location), location=location)
    return (X @ weight.T + bias).tolist()


def answer(path):
    """By ONNX Runtime's own loader and by the onnx package's, which is stricter about links."""
    first, second = (session(model).run(None, {"x": X})[0].tolist() for model in (path, onnx.load(path)))
    assert first == second
    return first


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kills", [True, False])
@pytest.mark.parametrize("earlier", ["the input", "another model", "one whose data is elsewhere", "nothing"])
def test_the_output_is_whole_wherever_the_write_ends(tmp_path, faults, kills, earlier):
    for step in itertools.count(1):
        folder = tmp_path / str(step)
        folder.mkdir()
        source, target = folder / ("m.onnx" if earlier == "the input" else "in.onnx"), folder / "m.onnx"
        whole = [new := save_model(source, 1, f"{source.name}.data")]
        if earlier not in ("the input", "nothing"):
            whole.append(save_model(target, 2, "m.onnx.data" if earlier == "another model" else "weights"))
        names = {*os.listdir(folder), "m.onnx", "m.onnx.data"}

        fault = faults | {"FAULT_STEP": str(step)} | ({"FAULT_KILLS": "1"} if kills else {})
        done = subprocess.run([BINARY, "compile", source, "-o", target], env=fault, capture_output=True)
        if target.exists() or earlier != "nothing":
            assert answer(target) in (whole if done.returncode else [new])
        if b"FAULT" in done.stderr:
            run("compile", source, "-o", target)
        assert (answer(target), set(os.listdir(folder))) == (new, names)
        [weight] = onnx.load(target, load_external_data=False).graph.initializer[-1:]
        assert weight.external_data[0].value == "m.onnx.data"
        if b"FAULT" not in done.stderr:
            break
    assert step > 4


def test_a_model_that_lacks_its_data_does_not_get_anothers(tmp_path, faults):
    new = save_model(tmp_path / "in.onnx", 1, "weights")
    target, data = tmp_path / "m.onnx", tmp_path / "m.onnx.data"
    for step in range(1, 12):
        data.unlink(missing_ok=True)
        save_model(target, 2, data.name)
        data.unlink()
        fault = faults | {"FAULT_STEP": str(step), "FAULT_KILLS": "1"}
        subprocess.run(
            [BINARY, "compile", tmp_path / "in.onnx", "-o", target], env=fault, capture_output=True
        )
        assert not data.exists() or answer(target) == new
    assert data.exists()


def test_writers_of_one_output_do_not_mix(tmp_path):
    whole = [save_model(tmp_path / f"{n}.onnx", n, f"{n}.weights") for n in range(8)]
    names = {*os.listdir(tmp_path), "m.onnx", "m.onnx.data"}
    for _ in range(3):
        commands = [[BINARY, "compile", f"{n}.onnx", "-o", "m.onnx"] for n in range(8)]
        writers = [
            subprocess.Popen(each, cwd=tmp_path, env={}, stdout=subprocess.DEVNULL) for each in commands
        ]
        assert [writer.wait() for writer in writers] == [0] * 8
        assert answer(tmp_path / "m.onnx") in whole
        assert set(os.listdir(tmp_path)) == names


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowded")
    save_model(folder / "m.onnx", 1, "weights.dat")
    save_model(folder / "own.onnx", 1, "alias.onnx.data")
    save_model(folder / "plain.onnx.data", 1, "w.dot")
    run("compile", "m.onnx", "-o", "m.ir", "--save-request=request.dat", cwd=folder)
    (folder / "b.csv").write_text("id,lower,upper,size\na,0,1,8\n")
    (folder / "token").write_text("a-token-of-enough-characters")
    links = {"link.dot": "m.onnx", "alias.onnx": "own.onnx", "here": ".", "dangling": "new.onnx"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    return folder


@pytest.mark.parametrize(
    ("command", "clash"),
    [
        ("report m.onnx -o m.onnx", "--output would overwrite the input"),
        ("report m.onnx --trace ./here/m.onnx", "--trace would overwrite the input"),
        ("report m.onnx -o hard", "--output would overwrite the input"),
        ("report link.dot -o m.onnx", "--output would overwrite the input"),
        ("report m.onnx -o weights.dat", "--output would overwrite the file that holds the input's weights"),
        ("report m.onnx -o new --trace here/new", "--trace would overwrite --output"),
        ("report request.dat -o request.dat", "--output would overwrite the input"),
        ("compile m.onnx -o new.onnx --plan m.onnx", "--plan would overwrite the input"),
        ("compile m.ir -o new.ir --save-request m.ir", "--save-request would overwrite the input"),
        ("compile m.onnx -o m.onnx --plan weights.dat", "--plan would overwrite the file that holds"),
        ("compile m.onnx -o new.onnx --plan dangling", "--plan would overwrite the output"),
        ("compile m.onnx -o new.onnx --plan new.onnx.data", "would overwrite the output's external data"),
        ("compile m.onnx -o new.onnx --plan p --save-request ./p", "--plan would overwrite --save-request"),
        ("compile m.onnx -o weights.dat", "the output would overwrite the file that holds"),
        ("compile own.onnx -o alias.onnx", "external data would overwrite the file that holds"),
        ("compile plain.onnx.data -o plain.onnx", "external data would overwrite the input"),
        ("compile m.onnx -o token --token-file token", "the output would overwrite --token-file"),
        ("draw m.onnx -o link.dot", "--output would overwrite the input"),
        ("draw plain.onnx.data --planned -o w.dot", "--output would overwrite the file that holds"),
        ("pack b.csv -o here/b.csv", "--output would overwrite the input"),
    ],
)
def test_an_output_is_no_other_file_of_the_command(crowded, tmp_path, command, clash):
    shutil.copytree(crowded, tmp_path, symlinks=True, dirs_exist_ok=True)
    os.link(tmp_path / "m.onnx", tmp_path / "hard")
    before = contents(tmp_path)
    assert clash in run(*command.split(), cwd=tmp_path, status=1).stderr
    assert contents(tmp_path) == before


def test_the_python_client_has_the_same_check(crowded, server):
    with pytest.raises(graphkiln.CompileError, match="would overwrite the input"):
        graphkiln.Client(server.address, binary=BINARY).report(crowded / "m.onnx", crowded / "m.onnx")


def test_devices_and_redirected_streams_are_written_as_they_are(crowded, tmp_path):
    run("report", crowded / "m.onnx", "-o", os.devnull, "--trace", os.devnull)
    with open(tmp_path / "printed", "w") as printed:
        command = [BINARY, "report", crowded / "m.onnx", "--trace=/dev/fd/1"]
        subprocess.run(command, stdout=printed, env={}, check=True)
    assert "traceEvents" in (tmp_path / "printed").read_text()
