"""All that a program written against graphkiln may rely on by name, one fact a line.

Run as a script, it adds the new ones to tests/samples/names.txt. It never takes one away.
"""

import inspect
import json
import re
import subprocess
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

import graphkiln
from graphkiln.pytorch import options
from harness import EXAMPLE, ROOT, SAMPLES, Server, run, run_json

PROMISED = SAMPLES.parent / "names.txt"
KEYED_BY_DATA = (".ops", ".opsets", ".bounds", ".statuses", ".cache")


def of_enums(scope, enums):
    for enum in enums:
        yield from (f"value {scope}.{enum.name}.{value.name} = {value.number}" for value in enum.value)


def of_messages(scope, messages):
    for message in messages:
        name = f"{scope}.{message.name}"
        yield f"message {name}"
        for field in message.field:
            kind = field.type_name or FieldDescriptorProto.Type.Name(field.type)[5:].lower()
            if field.label == field.LABEL_REPEATED:
                kind = f"repeated {kind}"
            if field.HasField("oneof_index"):
                kind += f" in {message.oneof_decl[field.oneof_index].name}"
            yield f"field {name}.{field.name} = {field.number} {kind}, {field.json_name} in JSON"
        yield from of_messages(name, message.nested_type)
        yield from of_enums(name, message.enum_type)


def of_protos(folder=ROOT / "proto"):
    files = sorted(folder.glob("graphkiln/v1/*.proto"))
    command = ["protoc", f"-I{folder}", "--descriptor_set_out=/dev/stdout", *files]
    for file in FileDescriptorSet.FromString(subprocess.check_output(command)).file:
        for definition in [*file.message_type, *file.enum_type, *file.service]:
            yield f"file {file.name} has {definition.name}"
        yield from of_messages(file.package, file.message_type)
        yield from of_enums(file.package, file.enum_type)
        for service in file.service:
            for rpc in service.method:
                takes = "stream " * rpc.client_streaming + rpc.input_type
                gives = "stream " * rpc.server_streaming + rpc.output_type
                yield f"rpc {file.package}.{service.name}.{rpc.name}({takes}) {gives}"


def commands():
    return re.findall(r"^  ([a-z]+) ", re.split("(?i)subcommands:", run("--help").stdout)[1], re.MULTILINE)


def of_flags():
    for command in commands():
        page = run(command, "--help").stdout
        for short, flag, choices in re.findall(
            r"^ +(?:(-\w), *)?(--[a-z-]+)(?: +:?{(.*?)})?", page, re.MULTILINE
        ):
            yield from (f"flag {command} {spelling}" for spelling in (short, flag) if spelling)
            yield from (f"flag {command} {flag}={choice}" for choice in choices.split(",") if choice)
        yield from (f"environment {name}" for name in re.findall(r"GRAPHKILN_\w+", page))


def of_passes():
    listed = run_json("passes")
    yield from (f"pipeline {pipeline['name']}" for pipeline in listed["pipelines"])
    for entry in listed["passes"] + listed["kernel_passes"]:
        yield f"pass {entry['name']}"
        yield from (f"rewrite {rewrite['name']}" for rewrite in entry.get("rewrites", ()))


def of_metrics(server):
    for series in server.metrics():
        name, _, labels = series.partition("{")
        keys = ",".join(re.findall(r'(\w+)="', labels))
        yield f"metric {name}{{{keys}}}"


def keys_of(path, value):
    if isinstance(value, list):
        for item in value:
            yield from keys_of(f"{path}[]", item)
    elif isinstance(value, dict) and not path.endswith(KEYED_BY_DATA):
        for key, item in value.items():
            yield f"json {path}.{key}"
            yield from keys_of(f"{path}.{key}", item)


def of_outputs(server, folder):
    plan, address = folder / "plan.json", f"--server={server.address}"
    (folder / "in.csv").write_text("id,lower,upper,size\na,0,1,8\n")
    for command, *arguments in [
        ("compile", EXAMPLE, "-o", folder / "out.onnx", "--bound=batch=2", "--plan", plan, address),
        ("inspect", EXAMPLE),
        ("inspect", EXAMPLE, "--op=Conv"),
        ("pack", folder / "in.csv", "-o", folder / "out.csv"),
        ("passes",),
        ("records", "--show", address),
        ("purge", address),
        ("bench", "--duration=1", "--rate=4", "--health", address),
    ]:
        yield from keys_of(command, run_json(command, *arguments))
    yield from keys_of("ranks", json.loads(run("ranks", SAMPLES, "--json", status=1).stdout))
    yield from keys_of("plan", json.loads(plan.read_text()))


def of_python():
    for name in graphkiln.__all__:
        public = getattr(graphkiln, name)
        yield from (f"python {name} is {base.__name__}" for base in public.__mro__[:-1])
        yield from (f"python {name}[{key}]" for key in getattr(public, "__optional_keys__", ()))
        for member, value in vars(public).items():
            if member == "__init__" or not member.startswith("_"):
                yield f"python {name}.{member}"
                parameters = inspect.signature(value).parameters.values() if callable(value) else ()
                for place, parameter in enumerate(parameters):
                    where = f" at {place}" if parameter.kind < parameter.KEYWORD_ONLY else ""
                    yield f"python {name}.{member} takes {parameter.name}{where}"
    yield from (f"backend option {name}" for name in options._NAMES)


def current():
    with Server() as server, tempfile.TemporaryDirectory() as folder:
        served = [*of_metrics(server), *of_outputs(server, Path(folder))]
    return {*of_protos(), *of_flags(), *of_passes(), *of_python(), *served}


def promised():
    return set(PROMISED.read_text().splitlines())


if __name__ == "__main__":
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(promised() | current())))
