"""What `cmake --install` and the Python build leave, used from outside the checkout.

deploy/check-install does the same for the Debian package and the static program, in a bare system.
"""

import os
import re
import subprocess
import sys
import tarfile
import zipfile

import pytest
import tomllib

import public_names
from harness import BINARY, EXAMPLE, ROOT, Server


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "préfix with spaces"
    call("cmake", "--install", ROOT / "build", "--prefix", folder)
    return folder


def test_a_program_builds_against_the_cmake_package(prefix, tmp_path):
    example = prefix / "share/doc/graphkiln/examples/cpp"
    call("cmake", "-S", example, "-B", tmp_path, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", tmp_path)
    assert str(ROOT) not in (tmp_path / "build.ninja").read_text()
    with Server(program=[prefix / "bin/graphkiln"]) as server:
        printed = call(tmp_path / "optimise", server.address, EXAMPLE, tmp_path / "out.onnx")
        report = server.compile(EXAMPLE, tmp_path / "expected.onnx")
    assert printed.splitlines()[0] == f"{report['steps']} steps"
    assert re.findall(r"= (\w+)\(", printed) == ["Relu"]
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "expected.onnx").read_bytes()


def test_a_client_from_the_proto_files_follows_the_manual(prefix, server, tmp_path):
    manual = (prefix / "share/doc/graphkiln/docs/api.md").read_text()
    [request], [client] = (
        re.findall(f"```{kind}\n(.*?)```", manual, re.DOTALL) for kind in ("json", "python")
    )
    [generate] = re.findall(r"^protoc .*", manual, re.MULTILINE)
    call("bash", "-c", generate.replace("/usr/include", '"$0"/include'), prefix, cwd=tmp_path)
    (tmp_path / "request.json").write_text(request)
    (tmp_path / "client.py").write_text(client.replace("127.0.0.1:7447", server.address))
    (tmp_path / "graphkiln" / "__init__.py").touch()  # Or the installed package would win.
    assert call(sys.executable, "client.py", cwd=tmp_path) == "Relu f32[batch,3]\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", ["--help", "--version", *public_names.commands()]),
        ("re", ["report", "records", "replay"]),
        ("compile --out", ["--output", "--outputs"]),
        ("serve --record o", ["off", "on-failure"]),
        ("compile model.onnx --plan ", []),
    ],
)
def test_completion(prefix, line, expected):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _graphkiln "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    completion = prefix / "share/bash-completion/completions/graphkiln"
    assert (
        call("bash", "-c", script, completion, prefix / "bin/graphkiln", *line.split(" ")).split() == expected
    )


def test_the_two_python_packages_differ_only_in_the_program():
    whole, client = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"] | {"description": "", "readme": ""}
        for folder in (ROOT, ROOT / "client/python")
    )
    assert whole == client


def test_the_clients_sdist_gives_a_wheel_that_uses_the_program_on_path(prefix, tmp_path):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT / "client/python")
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as sdist:
        assert any(name.endswith("README.md") for name in sdist.getnames())
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel.extractall(tmp_path / "site")
    job = f"""import graphkiln
assert graphkiln.__file__.startswith({str(tmp_path)!r})
assert graphkiln.Client().compile_onnx({str(EXAMPLE)!r}, "out.onnx").result.op_counts"""
    environment = {"PATH": f"{prefix / 'bin'}:{os.defpath}", "PYTHONPATH": str(tmp_path / "site")}
    call(sys.executable, "-c", job, cwd=tmp_path, env=environment)


def test_the_wheel_with_the_program_runs_the_main_job_with_nothing_else_on_path(tmp_path):
    """It is given the ordinary program, since the static one takes a minute to make."""
    build = [sys.executable, "-m", "build", "--no-isolation", "--wheel", "--outdir", tmp_path, ROOT]
    call(*build, env=os.environ | {"GRAPHKILN_STATIC_PROGRAM": str(BINARY)})
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--ignore-installed"]
    call(*install, "--no-compile", "--prefix", tmp_path, *tmp_path.glob("*manylinux*.whl"))
    job = f"""import torch, graphkiln
assert graphkiln.__file__.startswith({str(tmp_path)!r})
x = torch.linspace(-2, 2, 9, requires_grad=True)
torch.compile(lambda x: x.sin().square().sum(), backend="graphkiln")(x).backward()
torch.testing.assert_close(x.grad, (2 * x).sin())"""
    [site] = tmp_path.glob("lib/*/site-packages")
    environment = {"PATH": os.defpath, "PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path)}
    call(sys.executable, "-c", job, cwd=tmp_path, env=environment)
