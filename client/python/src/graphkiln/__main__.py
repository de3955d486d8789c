"""The package's command line: `python -m graphkiln`."""

import argparse
import sys
from pathlib import Path

from graphkiln.errors import Error


def _size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=SIZE, not {text!r}")
    return name, int(size)


def _runs(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a number from 1 on, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m graphkiln")
    summary = "Run two ONNX models in ONNX Runtime on random inputs, and report the largest difference"
    verify = parser.add_subparsers(required=True).add_parser("verify", help=summary, description=summary)
    verify.add_argument("original", type=Path)
    verify.add_argument("optimised", type=Path)
    verify.add_argument("--runs", type=_runs, default=3, help="how many inputs to try (default: 3)")
    verify.add_argument("--seed", type=int, default=0)
    verify.add_argument(
        "--tolerance",
        type=float,
        default=1e-3,
        help="as a share of an output's largest value (default: 0.001)",
    )
    verify.add_argument(
        "--dim",
        type=_size,
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="the size of a named dimension",
    )
    verify.add_argument(
        "--inputs", type=Path, metavar="FILE.npz", help="arrays for inputs that must not be random"
    )
    return parser


def main() -> int:
    arguments = _parser().parse_args()
    try:
        from graphkiln.onnx.verify import compare

        differences = compare(
            arguments.original,
            arguments.optimised,
            arguments.runs,
            arguments.seed,
            dict(arguments.dim),
            arguments.inputs,
            arguments.tolerance,
        )
    except ModuleNotFoundError as error:
        print(f"graphkiln: verify needs {error.name}; install graphkiln[verify]", file=sys.stderr)
        return 1
    except Error as error:
        print(f"graphkiln: {error}", file=sys.stderr)
        return 1
    for name, difference in differences.items():
        print(
            f"{name!r}: differs by {difference.absolute:.3g}, {difference.relative:.3g} of its largest value"
        )
        if difference.noise > arguments.tolerance:
            print(f"  the runtime's own optimiser moves the original's by {difference.noise:.3g}")
    worst = max((difference.relative for difference in differences.values()), default=0)
    agrees = worst <= arguments.tolerance
    verdict = "within" if agrees else "over"
    print(f"largest difference: {worst:.3g}, {verdict} the tolerance of {arguments.tolerance:g}")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
