"""Makes up a model's inputs."""

import enum
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime

from graphkiln.errors import Error

Array = np.ndarray[Any, Any]
Feeds = dict[str, Array]
Axis = tuple[str, int]  # An input, and a position in its shape.
Shape = list[int | str | None]

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}
_MOST_IN_A_SETTING = 4


class Values(enum.Enum):
    ANY = enum.auto()  # Floats of either sign. Any table has rows 0 and 1, and a mask takes no other numbers.
    PLAUSIBLE = enum.auto()  # Settings are positive, and a vector of integers has the sequences' length.
    ONES = enum.auto()  # And positive floats.
    ZEROS = enum.auto()  # And small positive floats.


@dataclass(frozen=True)
class Trial:
    run: int
    values: Values
    sizes: Mapping[Axis, int]


class Inputs:
    def __init__(
        self,
        of_original: Iterable[onnxruntime.NodeArg],
        of_optimised: Mapping[str, Shape],
        dims: Mapping[str, int],
        given: Feeds,
        seed: int,
    ) -> None:
        self._given, self._seed = given, abs(seed)
        self._dtypes = {each.name: _dtype_of(each) for each in of_original if each.name not in given}
        declared = {each.name: each.shape for each in of_original}
        names = {dim for shape in (*declared.values(), *of_optimised.values()) for dim in shape}
        if unknown := dims.keys() - names:
            raise Error(f"no input has a dimension named {min(unknown)!r}")
        shapes = {name: _fitting_both(name, each, of_optimised.get(name)) for name, each in declared.items()}
        chosen: dict[Any, int] = dict(dims)
        for name in given.keys() & shapes.keys():
            pairs = zip(shapes[name], given[name].shape, strict=False)
            chosen |= {dim: size for dim, size in pairs if isinstance(dim, str)}
        self.shapes = {name: [chosen.get(dim, dim) for dim in shapes[name]] for name in self._dtypes}

        by_name: dict[object, list[Axis]] = defaultdict(list)
        for name, shape in self.shapes.items():
            for position, dim in enumerate(shape):
                if not isinstance(dim, int):
                    by_name[dim or (name, position)].append((name, position))
        self.namesakes = list(by_name.values())  # The open axes. One without a name is alone.

    @property
    def runs_by_flag(self) -> range:
        """A flag may choose a branch, so it is set in every other run."""
        return range(2 if any(map(self._is_flag, self.shapes)) else 1)

    def _is_flag(self, name: str) -> bool:
        return self._dtypes[name].kind == "b" and all(dim == 1 for dim in self.shapes[name])

    def usual(self, run: int) -> Trial:
        sizes = {axis: (run + 1) * (8 if axes[0][1] else 1) for axes in self.namesakes for axis in axes}
        return Trial(run, Values.PLAUSIBLE if run % 2 else Values.ANY, sizes)

    def shapes_in(self, trial: Trial) -> dict[str, list[Any]]:
        return {
            name: [trial.sizes.get((name, position), dim) for position, dim in enumerate(shape)]
            for name, shape in self.shapes.items()
        }

    def draw(self, trial: Trial) -> Feeds:
        random = np.random.default_rng([self._seed, trial.run])
        length = min((size for (_, position), size in trial.sizes.items() if position), default=None)
        feeds = {}
        for name, shape in self.shapes_in(trial).items():
            dtype = self._dtypes[name]
            if dtype.kind == "f":
                is_setting = len(shape) < 2 and math.prod(shape) <= _MOST_IN_A_SETTING
                drawn = _floats(shape, trial.values, is_setting, random)
            elif trial.values in (Values.ONES, Values.ZEROS):
                drawn = np.full(shape, trial.values is Values.ONES, int)
            elif self._is_flag(name):
                drawn = np.full(shape, trial.run % 2)
            elif trial.values is Values.PLAUSIBLE and dtype.kind in "iu" and len(shape) < 2 and length:
                drawn = np.full(shape, length)
            else:
                drawn = random.integers(2, size=shape)
            feeds[name] = np.asarray(drawn).astype(dtype)
        return feeds | self._given


def describe(feeds: Feeds) -> str:
    return ", ".join(f"{name} {list(array.shape)}" for name, array in feeds.items()) or "no inputs"


def _floats(shape: list[int], values: Values, is_setting: bool, random: np.random.Generator) -> Array:
    if values is Values.ZEROS and not is_setting:
        return random.uniform(0, 0.1, shape)
    if values is not Values.ONES and not is_setting:
        return random.standard_normal(shape)
    # A speed or a scale near 0 may ask for an output without end.
    if values is Values.ANY:
        return np.asarray(random.uniform(0.5, 2, shape) * random.choice([-1, 1], shape))
    return random.uniform(0.5, 1, shape)


def _dtype_of(value: onnxruntime.NodeArg) -> np.dtype[Any]:
    element = value.type.removeprefix("tensor(").removesuffix(")")
    if _NUMPY_NAMES.get(element, element) not in np.sctypeDict or not value.type.startswith("tensor("):
        raise Error(f"cannot make up the input {value.name!r}, of type {value.type}; give it with --inputs")
    return np.dtype(_NUMPY_NAMES.get(element, element))


def _fitting_both(name: str, original: Shape, optimised: Shape | None) -> Shape:
    """Either model may fix a size that the other leaves open."""
    if not (original and optimised):
        return original or optimised or []
    pairs = list(zip(original, optimised, strict=False))
    differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    if differ or len(original) != len(optimised):
        raise Error(f"no input {name!r} fits both models, which take {original} and {optimised}")
    return [a if isinstance(a, int) else b if b is not None else a for a, b in pairs]
