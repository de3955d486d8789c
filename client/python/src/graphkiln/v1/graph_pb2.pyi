from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
FILL_ONES: Fill
FILL_UNSPECIFIED: Fill
FILL_ZEROS: Fill
STAGE_LOAD: Stage
STAGE_RUN: Stage
TRAIT_APPROXIMATE: Trait
TRAIT_COLLECTIVE: Trait
TRAIT_COMMUTATIVE: Trait
TRAIT_COSTLY: Trait
TRAIT_ELEMENTWISE: Trait
TRAIT_FOLDABLE: Trait
TRAIT_IDEMPOTENT: Trait
TRAIT_MOVES_DATA: Trait
TRAIT_ONE_IS_NEUTRAL: Trait
TRAIT_ONLY_FIRST_INPUT: Trait
TRAIT_PURE: Trait
TRAIT_RANDOM: Trait
TRAIT_REDUCTION: Trait
TRAIT_RESHAPES: Trait
TRAIT_RESTRIDES: Trait
TRAIT_SELF_INVERSE: Trait
TRAIT_SETS_SHAPE: Trait
TRAIT_STARTS_BACKWARD: Trait
TRAIT_UNSPECIFIED: Trait
TRAIT_VIEW: Trait
TRAIT_WRITES_INPUT: Trait
TRAIT_ZERO_IS_NEUTRAL: Trait

class Argument(_message.Message):
    __slots__ = ["boolean", "device", "dtype", "input", "integer", "layout", "list", "memory_format", "none", "real", "size", "size_number", "text"]
    class List(_message.Message):
        __slots__ = ["items"]
        ITEMS_FIELD_NUMBER: _ClassVar[int]
        items: _containers.RepeatedCompositeFieldContainer[Argument]
        def __init__(self, items: _Optional[_Iterable[_Union[Argument, _Mapping]]] = ...) -> None: ...
    class Nothing(_message.Message):
        __slots__ = []
        def __init__(self) -> None: ...
    BOOLEAN_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    LIST_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FORMAT_FIELD_NUMBER: _ClassVar[int]
    NONE_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SIZE_NUMBER_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    boolean: bool
    device: str
    dtype: str
    input: Argument.Nothing
    integer: int
    layout: str
    list: Argument.List
    memory_format: str
    none: Argument.Nothing
    real: float
    size: str
    size_number: int
    text: bytes
    def __init__(self, none: _Optional[_Union[Argument.Nothing, _Mapping]] = ..., input: _Optional[_Union[Argument.Nothing, _Mapping]] = ..., boolean: bool = ..., integer: _Optional[int] = ..., real: _Optional[float] = ..., text: _Optional[bytes] = ..., dtype: _Optional[str] = ..., device: _Optional[str] = ..., layout: _Optional[str] = ..., memory_format: _Optional[str] = ..., size: _Optional[str] = ..., list: _Optional[_Union[Argument.List, _Mapping]] = ..., size_number: _Optional[int] = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ["argument", "float_value", "floats", "int_value", "ints", "name", "opaque", "regions", "string_value", "strings", "tensor"]
    class Floats(_message.Message):
        __slots__ = ["values"]
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, values: _Optional[_Iterable[float]] = ...) -> None: ...
    class Ints(_message.Message):
        __slots__ = ["values"]
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, values: _Optional[_Iterable[int]] = ...) -> None: ...
    class Strings(_message.Message):
        __slots__ = ["values"]
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, values: _Optional[_Iterable[bytes]] = ...) -> None: ...
    ARGUMENT_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    FLOAT_VALUE_FIELD_NUMBER: _ClassVar[int]
    INTS_FIELD_NUMBER: _ClassVar[int]
    INT_VALUE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPAQUE_FIELD_NUMBER: _ClassVar[int]
    REGIONS_FIELD_NUMBER: _ClassVar[int]
    STRINGS_FIELD_NUMBER: _ClassVar[int]
    STRING_VALUE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    argument: Argument
    float_value: float
    floats: Attribute.Floats
    int_value: int
    ints: Attribute.Ints
    name: str
    opaque: int
    regions: _containers.RepeatedCompositeFieldContainer[Region]
    string_value: bytes
    strings: Attribute.Strings
    tensor: Tensor
    def __init__(self, name: _Optional[str] = ..., int_value: _Optional[int] = ..., float_value: _Optional[float] = ..., string_value: _Optional[bytes] = ..., ints: _Optional[_Union[Attribute.Ints, _Mapping]] = ..., floats: _Optional[_Union[Attribute.Floats, _Mapping]] = ..., strings: _Optional[_Union[Attribute.Strings, _Mapping]] = ..., tensor: _Optional[_Union[Tensor, _Mapping]] = ..., opaque: _Optional[int] = ..., argument: _Optional[_Union[Argument, _Mapping]] = ..., regions: _Optional[_Iterable[_Union[Region, _Mapping]]] = ...) -> None: ...

class Bound(_message.Message):
    __slots__ = ["most", "symbol"]
    MOST_FIELD_NUMBER: _ClassVar[int]
    SYMBOL_FIELD_NUMBER: _ClassVar[int]
    most: int
    symbol: str
    def __init__(self, symbol: _Optional[str] = ..., most: _Optional[int] = ...) -> None: ...

class Constant(_message.Message):
    __slots__ = ["name", "tensor"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    name: str
    tensor: Tensor
    def __init__(self, name: _Optional[str] = ..., tensor: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class Graph(_message.Message):
    __slots__ = ["main", "opsets"]
    MAIN_FIELD_NUMBER: _ClassVar[int]
    OPSETS_FIELD_NUMBER: _ClassVar[int]
    main: Region
    opsets: _containers.RepeatedCompositeFieldContainer[Opset]
    def __init__(self, opsets: _Optional[_Iterable[_Union[Opset, _Mapping]]] = ..., main: _Optional[_Union[Region, _Mapping]] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ["attributes", "domain", "inputs", "name", "op", "origin", "outputs", "scope", "source", "stage", "traits"]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    TRAITS_FIELD_NUMBER: _ClassVar[int]
    attributes: _containers.RepeatedCompositeFieldContainer[Attribute]
    domain: str
    inputs: _containers.RepeatedScalarFieldContainer[str]
    name: str
    op: str
    origin: int
    outputs: _containers.RepeatedCompositeFieldContainer[Value]
    scope: str
    source: str
    stage: Stage
    traits: _containers.RepeatedScalarFieldContainer[Trait]
    def __init__(self, op: _Optional[str] = ..., domain: _Optional[str] = ..., inputs: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., attributes: _Optional[_Iterable[_Union[Attribute, _Mapping]]] = ..., name: _Optional[str] = ..., scope: _Optional[str] = ..., origin: _Optional[int] = ..., traits: _Optional[_Iterable[_Union[Trait, str]]] = ..., stage: _Optional[_Union[Stage, str]] = ..., source: _Optional[str] = ...) -> None: ...

class Opset(_message.Message):
    __slots__ = ["domain", "version"]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    domain: str
    version: int
    def __init__(self, domain: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class Plan(_message.Message):
    __slots__ = ["alignment", "bounds", "order", "placements", "reserved_bytes", "streams", "summary", "waits"]
    class Placement(_message.Message):
        __slots__ = ["bytes", "offset", "output", "step"]
        BYTES_FIELD_NUMBER: _ClassVar[int]
        OFFSET_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_FIELD_NUMBER: _ClassVar[int]
        STEP_FIELD_NUMBER: _ClassVar[int]
        bytes: int
        offset: int
        output: int
        step: int
        def __init__(self, step: _Optional[int] = ..., output: _Optional[int] = ..., offset: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...
    class Wait(_message.Message):
        __slots__ = ["after", "step"]
        AFTER_FIELD_NUMBER: _ClassVar[int]
        STEP_FIELD_NUMBER: _ClassVar[int]
        after: int
        step: int
        def __init__(self, step: _Optional[int] = ..., after: _Optional[int] = ...) -> None: ...
    ALIGNMENT_FIELD_NUMBER: _ClassVar[int]
    BOUNDS_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    PLACEMENTS_FIELD_NUMBER: _ClassVar[int]
    RESERVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    WAITS_FIELD_NUMBER: _ClassVar[int]
    alignment: int
    bounds: _containers.RepeatedCompositeFieldContainer[Bound]
    order: _containers.RepeatedScalarFieldContainer[int]
    placements: _containers.RepeatedCompositeFieldContainer[Plan.Placement]
    reserved_bytes: int
    streams: _containers.RepeatedScalarFieldContainer[int]
    summary: PlanSummary
    waits: _containers.RepeatedCompositeFieldContainer[Plan.Wait]
    def __init__(self, order: _Optional[_Iterable[int]] = ..., streams: _Optional[_Iterable[int]] = ..., waits: _Optional[_Iterable[_Union[Plan.Wait, _Mapping]]] = ..., placements: _Optional[_Iterable[_Union[Plan.Placement, _Mapping]]] = ..., summary: _Optional[_Union[PlanSummary, _Mapping]] = ..., bounds: _Optional[_Iterable[_Union[Bound, _Mapping]]] = ..., alignment: _Optional[int] = ..., reserved_bytes: _Optional[int] = ...) -> None: ...

class PlanSummary(_message.Message):
    __slots__ = ["arena_bytes", "arena_lower_bound_bytes", "estimated_nanoseconds", "peak_bytes", "peak_lower_bound_bytes", "recomputation_nanoseconds", "recomputed_steps", "saved_bytes", "serial_nanoseconds", "submitted_peak_bytes", "unbounded_symbols", "unsized_values"]
    ARENA_BYTES_FIELD_NUMBER: _ClassVar[int]
    ARENA_LOWER_BOUND_BYTES_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    PEAK_BYTES_FIELD_NUMBER: _ClassVar[int]
    PEAK_LOWER_BOUND_BYTES_FIELD_NUMBER: _ClassVar[int]
    RECOMPUTATION_NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    RECOMPUTED_STEPS_FIELD_NUMBER: _ClassVar[int]
    SAVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    SERIAL_NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_PEAK_BYTES_FIELD_NUMBER: _ClassVar[int]
    UNBOUNDED_SYMBOLS_FIELD_NUMBER: _ClassVar[int]
    UNSIZED_VALUES_FIELD_NUMBER: _ClassVar[int]
    arena_bytes: int
    arena_lower_bound_bytes: int
    estimated_nanoseconds: int
    peak_bytes: int
    peak_lower_bound_bytes: int
    recomputation_nanoseconds: int
    recomputed_steps: int
    saved_bytes: int
    serial_nanoseconds: int
    submitted_peak_bytes: int
    unbounded_symbols: _containers.RepeatedScalarFieldContainer[str]
    unsized_values: int
    def __init__(self, peak_bytes: _Optional[int] = ..., peak_lower_bound_bytes: _Optional[int] = ..., submitted_peak_bytes: _Optional[int] = ..., saved_bytes: _Optional[int] = ..., arena_bytes: _Optional[int] = ..., arena_lower_bound_bytes: _Optional[int] = ..., recomputed_steps: _Optional[int] = ..., unsized_values: _Optional[int] = ..., unbounded_symbols: _Optional[_Iterable[str]] = ..., estimated_nanoseconds: _Optional[int] = ..., serial_nanoseconds: _Optional[int] = ..., recomputation_nanoseconds: _Optional[int] = ...) -> None: ...

class Region(_message.Message):
    __slots__ = ["constants", "inputs", "name", "nodes", "outputs"]
    CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    constants: _containers.RepeatedCompositeFieldContainer[Constant]
    inputs: _containers.RepeatedCompositeFieldContainer[Value]
    name: str
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[Value, _Mapping]]] = ..., constants: _Optional[_Iterable[_Union[Constant, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., outputs: _Optional[_Iterable[str]] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ["data", "dtype", "shape", "weight"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    weight: Weight
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., weight: _Optional[_Union[Weight, _Mapping]] = ...) -> None: ...

class Value(_message.Message):
    __slots__ = ["name", "type"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ...) -> None: ...

class Weight(_message.Message):
    __slots__ = ["fill", "id"]
    FILL_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    fill: Fill
    id: int
    def __init__(self, id: _Optional[int] = ..., fill: _Optional[_Union[Fill, str]] = ...) -> None: ...

class Stage(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Trait(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Fill(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
