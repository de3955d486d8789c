"""The names that graphkiln has, and which of them its manual promises.

Each `of_` function yields a name's line in tests/samples/names.txt, and then the words that the manual must
have in code to promise it. Run as a script, this adds the promised lines to that file. It takes none away.
"""

import inspect
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

import graphkiln
from graphkiln.credentials import CredentialOptions
from graphkiln.pytorch import options
from harness import EXAMPLE, ROOT, SAMPLES, Server, run, run_json

LISTED = SAMPLES.parent / "names.txt"
MANUAL = [ROOT / "README.md", ROOT / "client/python/README.md", *ROOT.glob("docs/*.md")]
KEYED_BY_DATA = (".ops", ".opsets", ".bounds", ".statuses", ".cache")
# The rest of executable.proto changes with SealedExecutable.version.
ENVELOPE = ("SealedExecutable.", "ExecutableOptions.version")


def lines_of(scope, messages, enums):
    for definition, end_is_included in [*((each, 0) for each in messages), *((each, 1) for each in enums)]:
        for span in definition.reserved_range:
            for number in range(span.start, span.end + end_is_included)[:100]:
                for name in definition.reserved_name:
                    yield f"reserved {scope}{definition.name}.{name} = {number}"
    for enum in enums:
        yield from (f"value {scope}{enum.name}.{value.name} = {value.number}" for value in enum.value)
    for message in messages:
        for field in message.field:
            kind = field.type_name or FieldDescriptorProto.Type.Name(field.type)[5:].lower()
            kind = "repeated " * (field.label == field.LABEL_REPEATED) + kind.removeprefix(".graphkiln.v1.")
            if field.proto3_optional:
                kind = f"optional {kind}"
            elif field.HasField("oneof_index"):
                kind += f" in {message.oneof_decl[field.oneof_index].name}"
            if field.json_name != re.sub("_(.)", lambda found: found[1].upper(), field.name):
                kind += f", {field.json_name} in JSON"
            yield f"field {scope}{message.name}.{field.name} = {field.number} {kind}"
        yield from lines_of(f"{scope}{message.name}.", message.nested_type, message.enum_type)


def of_protos(folder=ROOT / "proto"):
    files = sorted(folder.glob("graphkiln/v1/*.proto"))
    command = ["protoc", f"-I{folder}", "--descriptor_set_out=/dev/stdout", *files]
    for file in FileDescriptorSet.FromString(subprocess.check_output(command)).file:
        for line in lines_of("", file.message_type, file.enum_type):
            if not file.name.endswith("/executable.proto") or line.split()[1].startswith(ENVELOPE):
                yield (line,)
        for service in file.service:
            for rpc in service.method:
                takes = "stream " * rpc.client_streaming + rpc.input_type.split(".")[-1]
                gives = "stream " * rpc.server_streaming + rpc.output_type.split(".")[-1]
                yield (f"rpc {file.package}.{service.name}.{rpc.name}({takes}) {gives}",)


def commands():
    return re.findall(r"^  ([a-z]+) ", re.split("(?i)subcommands:", run("--help").stdout)[1], re.MULTILINE)


def of_commands():
    pages = {command: run(command, "--help").stdout for command in commands()}
    pages["verify"] = subprocess.check_output([sys.executable, "-m", "graphkiln", "verify", "-h"], text=True)
    for command, page in pages.items():
        yield f"command {command}", command
        kind = "setting" if command == "serve" else "flag"
        for short, flag, choices, rest in re.findall(
            r"^ +(?:(-\w), *)?(--[a-z-]+)(?: +:?{(.*?)})?(.*)", page, re.MULTILINE
        ):
            yield from ((f"{kind} {spelling}", spelling) for spelling in (short, flag) if spelling)
            yield from ((f"{kind} {flag}={each}", flag, each) for each in choices.split(",") if each)
            # One rule in the manual gives every setting its variable.
            for name in re.findall(r"Env:(\w+)", rest):
                yield f"environment {name}", flag if kind == "setting" else name


def of_passes():
    listed = run_json("passes")
    yield from ((f"pipeline {each['name']}", each["name"]) for each in listed["pipelines"])
    for entry in listed["passes"] + listed["kernel_passes"]:
        yield f"pass {entry['name']}", entry["name"]
        yield from ((f"rewrite {each['name']}", each["name"]) for each in entry.get("rewrites", ()))


def of_metrics(server):
    """A histogram's buckets stand for its count and its sum."""
    for series in server.metrics():
        name, _, labels = series.partition("{")
        keys = ",".join(re.findall(r'(\w+)="', labels))
        yield f"metric {name}{{{keys}}}", name.removeprefix("graphkiln_").removesuffix("_bucket")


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
    lines = [*keys_of("ranks", json.loads(run("ranks", SAMPLES, "--json", status=1).stdout))]
    for command, *arguments in [
        ("compile", EXAMPLE, "-o", folder / "out.onnx", "--bound=batch=2", "--plan", plan, address),
        ("inspect", EXAMPLE),
        ("inspect", EXAMPLE, "--op=Conv"),
        ("pack", folder / "in.csv", "-o", folder / "out.csv"),
        ("passes",),
        ("records", "--show", address),
        ("purge", address),
        ("bench", "--duration=1", "--rate=4", address),
    ]:
        lines += keys_of(command, run_json(command, *arguments))
    yield from ((line, *re.findall(r"\w+", line.removeprefix("json "))) for line in lines)
    yield from ((line,) for line in keys_of("plan", json.loads(plan.read_text())))


def of_python():
    for name in graphkiln.__all__:
        yield f"python {name}", name
        for member, value in vars(getattr(graphkiln, name)).items():
            if not member.startswith("_"):
                yield f"python {name}.{member}", name, f".{member}"
                for key, each in inspect.signature(value).parameters.items() if callable(value) else ():
                    if each.kind == each.KEYWORD_ONLY:
                        yield f"python {name}.{member}({key}=)", name, f".{member}", f"{key}="
    for kind, names in {
        "backend": options._NAMES,
        "client": [*inspect.signature(graphkiln.Client).parameters, *CredentialOptions.__annotations__],
        "compile": graphkiln.CompileOptions.__annotations__,
    }.items():
        yield from ((f"{kind} option {name}", name) for name in names)
    for source in Path(graphkiln.__file__).parent.rglob("*.py"):
        for name in re.findall(r'"(GRAPHKILN_\w+)"', source.read_text()):
            yield f"environment {name}", name


def current():
    with Server() as server, tempfile.TemporaryDirectory() as folder:
        served = [*of_metrics(server), *of_outputs(server, Path(folder))]
    return {*of_protos(), *of_commands(), *of_passes(), *of_python(), *served}


def words_in_code(pages):
    code = " ".join(re.findall(r"```.*?```|`.*?`", "\n".join(map(Path.read_text, pages)), re.DOTALL))
    return {word for form in (r"[\w-]+", r"\.\w+", r"\w+=") for word in re.findall(form, code)}


def promised(names, pages=MANUAL):
    """A `reserved` line is never among them: whoever removes a field writes it."""
    shown = words_in_code(pages)
    return {line for line, *words in names if shown.issuperset(words) and not line.startswith("reserved ")}


def gone(lines, names):
    return sorted(set(lines) - {line for line, *_ in names})


def listed():
    return set(LISTED.read_text().splitlines())


if __name__ == "__main__":
    LISTED.write_text("".join(f"{line}\n" for line in sorted(listed() | promised(current()))))
