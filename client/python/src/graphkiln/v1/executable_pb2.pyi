from graphkiln.v1 import graph_pb2 as _graph_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Call(_message.Message):
    __slots__ = ["arguments", "has_effects", "inputs", "kernel", "memory", "op", "outputs", "slot", "unpacks"]
    class Memory(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    HAS_EFFECTS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    MEMORY_APART_FROM_INPUTS: Call.Memory
    MEMORY_AS_LAID_OUT: Call.Memory
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    MEMORY_OWN: Call.Memory
    MEMORY_UNKNOWN: Call.Memory
    OP_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    UNPACKS_FIELD_NUMBER: _ClassVar[int]
    arguments: _containers.RepeatedCompositeFieldContainer[_graph_pb2.Attribute]
    has_effects: bool
    inputs: _containers.RepeatedScalarFieldContainer[int]
    kernel: int
    memory: Call.Memory
    op: str
    outputs: _containers.RepeatedScalarFieldContainer[int]
    slot: str
    unpacks: bool
    def __init__(self, op: _Optional[str] = ..., inputs: _Optional[_Iterable[int]] = ..., arguments: _Optional[_Iterable[_Union[_graph_pb2.Attribute, _Mapping]]] = ..., outputs: _Optional[_Iterable[int]] = ..., unpacks: bool = ..., has_effects: bool = ..., memory: _Optional[_Union[Call.Memory, str]] = ..., slot: _Optional[str] = ..., kernel: _Optional[int] = ...) -> None: ...

class Executable(_message.Message):
    __slots__ = ["backward", "footprint", "forward", "kernel_target", "kernels", "layouts", "load", "name", "prelude", "result_count", "saved_count", "sizes", "variables"]
    BACKWARD_FIELD_NUMBER: _ClassVar[int]
    FOOTPRINT_FIELD_NUMBER: _ClassVar[int]
    FORWARD_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    KERNEL_TARGET_FIELD_NUMBER: _ClassVar[int]
    LAYOUTS_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PRELUDE_FIELD_NUMBER: _ClassVar[int]
    RESULT_COUNT_FIELD_NUMBER: _ClassVar[int]
    SAVED_COUNT_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    backward: Routine
    footprint: Footprint
    forward: Routine
    kernel_target: str
    kernels: _containers.RepeatedCompositeFieldContainer[Kernel]
    layouts: _containers.RepeatedCompositeFieldContainer[Layout]
    load: Routine
    name: str
    prelude: str
    result_count: int
    saved_count: int
    sizes: _containers.RepeatedCompositeFieldContainer[Size]
    variables: _containers.RepeatedCompositeFieldContainer[Variable]
    def __init__(self, name: _Optional[str] = ..., kernel_target: _Optional[str] = ..., sizes: _Optional[_Iterable[_Union[Size, _Mapping]]] = ..., layouts: _Optional[_Iterable[_Union[Layout, _Mapping]]] = ..., variables: _Optional[_Iterable[_Union[Variable, _Mapping]]] = ..., prelude: _Optional[str] = ..., kernels: _Optional[_Iterable[_Union[Kernel, _Mapping]]] = ..., load: _Optional[_Union[Routine, _Mapping]] = ..., forward: _Optional[_Union[Routine, _Mapping]] = ..., backward: _Optional[_Union[Routine, _Mapping]] = ..., result_count: _Optional[int] = ..., saved_count: _Optional[int] = ..., footprint: _Optional[_Union[Footprint, _Mapping]] = ...) -> None: ...

class ExecutableOptions(_message.Message):
    __slots__ = ["sizes", "slots", "updated_inputs", "version"]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    UPDATED_INPUTS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    sizes: _containers.RepeatedCompositeFieldContainer[Size]
    slots: _containers.RepeatedScalarFieldContainer[str]
    updated_inputs: _containers.RepeatedScalarFieldContainer[str]
    version: int
    def __init__(self, version: _Optional[int] = ..., slots: _Optional[_Iterable[str]] = ..., sizes: _Optional[_Iterable[_Union[Size, _Mapping]]] = ..., updated_inputs: _Optional[_Iterable[str]] = ...) -> None: ...

class Footprint(_message.Message):
    __slots__ = ["nanoseconds", "offers", "recomputation_nanoseconds", "spans", "turn"]
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class Offer(_message.Message):
        __slots__ = ["bytes", "recomputation_nanoseconds"]
        BYTES_FIELD_NUMBER: _ClassVar[int]
        RECOMPUTATION_NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
        bytes: HalfBytes
        recomputation_nanoseconds: int
        def __init__(self, bytes: _Optional[_Union[HalfBytes, _Mapping]] = ..., recomputation_nanoseconds: _Optional[int] = ...) -> None: ...
    class Span(_message.Message):
        __slots__ = ["first", "kind", "last", "least", "scale", "size"]
        FIRST_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        LAST_FIELD_NUMBER: _ClassVar[int]
        LEAST_FIELD_NUMBER: _ClassVar[int]
        SCALE_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        first: int
        kind: Footprint.Kind
        last: int
        least: int
        scale: float
        size: int
        def __init__(self, first: _Optional[int] = ..., last: _Optional[int] = ..., size: _Optional[int] = ..., scale: _Optional[float] = ..., least: _Optional[int] = ..., kind: _Optional[_Union[Footprint.Kind, str]] = ...) -> None: ...
    KIND_INTERMEDIATE: Footprint.Kind
    KIND_RESULT: Footprint.Kind
    KIND_TANGENT: Footprint.Kind
    NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    OFFERS_FIELD_NUMBER: _ClassVar[int]
    RECOMPUTATION_NANOSECONDS_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    nanoseconds: int
    offers: _containers.RepeatedCompositeFieldContainer[Footprint.Offer]
    recomputation_nanoseconds: int
    spans: _containers.RepeatedCompositeFieldContainer[Footprint.Span]
    turn: int
    def __init__(self, spans: _Optional[_Iterable[_Union[Footprint.Span, _Mapping]]] = ..., turn: _Optional[int] = ..., nanoseconds: _Optional[int] = ..., recomputation_nanoseconds: _Optional[int] = ..., offers: _Optional[_Iterable[_Union[Footprint.Offer, _Mapping]]] = ...) -> None: ...

class Free(_message.Message):
    __slots__ = ["variables"]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    variables: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, variables: _Optional[_Iterable[int]] = ...) -> None: ...

class HalfBytes(_message.Message):
    __slots__ = ["backward", "forward", "saved"]
    BACKWARD_FIELD_NUMBER: _ClassVar[int]
    FORWARD_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    backward: int
    forward: int
    saved: int
    def __init__(self, forward: _Optional[int] = ..., saved: _Optional[int] = ..., backward: _Optional[int] = ...) -> None: ...

class Kernel(_message.Message):
    __slots__ = ["binary", "grid", "loop_nest", "loops", "number_count", "operands", "source"]
    class Count(_message.Message):
        __slots__ = ["divisor", "factors"]
        class Factor(_message.Message):
            __slots__ = ["part", "size"]
            PART_FIELD_NUMBER: _ClassVar[int]
            SIZE_FIELD_NUMBER: _ClassVar[int]
            part: int
            size: Kernel.Index
            def __init__(self, size: _Optional[_Union[Kernel.Index, _Mapping]] = ..., part: _Optional[int] = ...) -> None: ...
        DIVISOR_FIELD_NUMBER: _ClassVar[int]
        FACTORS_FIELD_NUMBER: _ClassVar[int]
        divisor: int
        factors: _containers.RepeatedCompositeFieldContainer[Kernel.Count.Factor]
        def __init__(self, factors: _Optional[_Iterable[_Union[Kernel.Count.Factor, _Mapping]]] = ..., divisor: _Optional[int] = ...) -> None: ...
    class Grid(_message.Message):
        __slots__ = ["most_calls", "scratch_bytes", "stages", "threads"]
        MOST_CALLS_FIELD_NUMBER: _ClassVar[int]
        SCRATCH_BYTES_FIELD_NUMBER: _ClassVar[int]
        STAGES_FIELD_NUMBER: _ClassVar[int]
        THREADS_FIELD_NUMBER: _ClassVar[int]
        most_calls: int
        scratch_bytes: Kernel.Count
        stages: _containers.RepeatedCompositeFieldContainer[Kernel.Count]
        threads: int
        def __init__(self, threads: _Optional[int] = ..., stages: _Optional[_Iterable[_Union[Kernel.Count, _Mapping]]] = ..., scratch_bytes: _Optional[_Union[Kernel.Count, _Mapping]] = ..., most_calls: _Optional[int] = ...) -> None: ...
    class Index(_message.Message):
        __slots__ = ["constant", "number"]
        CONSTANT_FIELD_NUMBER: _ClassVar[int]
        NUMBER_FIELD_NUMBER: _ClassVar[int]
        constant: int
        number: int
        def __init__(self, constant: _Optional[int] = ..., number: _Optional[int] = ...) -> None: ...
    class Operand(_message.Message):
        __slots__ = ["dtype", "is_written", "offset", "strides"]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        IS_WRITTEN_FIELD_NUMBER: _ClassVar[int]
        OFFSET_FIELD_NUMBER: _ClassVar[int]
        PASS_FIELD_NUMBER: _ClassVar[int]
        STRIDES_FIELD_NUMBER: _ClassVar[int]
        dtype: str
        is_written: bool
        offset: Kernel.Index
        strides: _containers.RepeatedCompositeFieldContainer[Kernel.Index]
        def __init__(self, dtype: _Optional[str] = ..., is_written: bool = ..., offset: _Optional[_Union[Kernel.Index, _Mapping]] = ..., strides: _Optional[_Iterable[_Union[Kernel.Index, _Mapping]]] = ..., **kwargs) -> None: ...
    BINARY_FIELD_NUMBER: _ClassVar[int]
    GRID_FIELD_NUMBER: _ClassVar[int]
    LOOPS_FIELD_NUMBER: _ClassVar[int]
    LOOP_NEST_FIELD_NUMBER: _ClassVar[int]
    NUMBER_COUNT_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    binary: bytes
    grid: Kernel.Grid
    loop_nest: str
    loops: _containers.RepeatedCompositeFieldContainer[Kernel.Index]
    number_count: int
    operands: _containers.RepeatedCompositeFieldContainer[Kernel.Operand]
    source: str
    def __init__(self, loops: _Optional[_Iterable[_Union[Kernel.Index, _Mapping]]] = ..., operands: _Optional[_Iterable[_Union[Kernel.Operand, _Mapping]]] = ..., number_count: _Optional[int] = ..., loop_nest: _Optional[str] = ..., source: _Optional[str] = ..., binary: _Optional[bytes] = ..., grid: _Optional[_Union[Kernel.Grid, _Mapping]] = ...) -> None: ...

class Launch(_message.Message):
    __slots__ = ["inputs", "kernel", "numbers", "ops", "outputs", "reuses", "updates"]
    class Reuse(_message.Message):
        __slots__ = ["input", "output"]
        INPUT_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_FIELD_NUMBER: _ClassVar[int]
        input: int
        output: int
        def __init__(self, output: _Optional[int] = ..., input: _Optional[int] = ...) -> None: ...
    class Update(_message.Message):
        __slots__ = ["argument", "origin", "output"]
        ARGUMENT_FIELD_NUMBER: _ClassVar[int]
        ORIGIN_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_FIELD_NUMBER: _ClassVar[int]
        argument: int
        origin: int
        output: int
        def __init__(self, output: _Optional[int] = ..., argument: _Optional[int] = ..., origin: _Optional[int] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    REUSES_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedScalarFieldContainer[int]
    kernel: int
    numbers: _containers.RepeatedScalarFieldContainer[int]
    ops: _containers.RepeatedScalarFieldContainer[str]
    outputs: _containers.RepeatedScalarFieldContainer[int]
    reuses: _containers.RepeatedCompositeFieldContainer[Launch.Reuse]
    updates: _containers.RepeatedCompositeFieldContainer[Launch.Update]
    def __init__(self, kernel: _Optional[int] = ..., inputs: _Optional[_Iterable[int]] = ..., outputs: _Optional[_Iterable[int]] = ..., numbers: _Optional[_Iterable[int]] = ..., reuses: _Optional[_Iterable[_Union[Launch.Reuse, _Mapping]]] = ..., ops: _Optional[_Iterable[str]] = ..., updates: _Optional[_Iterable[_Union[Launch.Update, _Mapping]]] = ...) -> None: ...

class Layout(_message.Message):
    __slots__ = ["device", "dtype", "shape", "strides"]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    device: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    strides: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., strides: _Optional[_Iterable[int]] = ..., device: _Optional[str] = ...) -> None: ...

class Routine(_message.Message):
    __slots__ = ["arguments", "results", "steps", "updated"]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    UPDATED_FIELD_NUMBER: _ClassVar[int]
    arguments: _containers.RepeatedScalarFieldContainer[int]
    results: _containers.RepeatedScalarFieldContainer[int]
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    updated: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, arguments: _Optional[_Iterable[int]] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., results: _Optional[_Iterable[int]] = ..., updated: _Optional[_Iterable[int]] = ...) -> None: ...

class SealedExecutable(_message.Message):
    __slots__ = ["content", "sha256", "version"]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    sha256: str
    version: int
    def __init__(self, version: _Optional[int] = ..., content: _Optional[bytes] = ..., sha256: _Optional[str] = ...) -> None: ...

class Size(_message.Message):
    __slots__ = ["integer", "operation", "real", "symbol"]
    class Operator(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    class Operation(_message.Message):
        __slots__ = ["operands", "operator"]
        OPERANDS_FIELD_NUMBER: _ClassVar[int]
        OPERATOR_FIELD_NUMBER: _ClassVar[int]
        operands: _containers.RepeatedScalarFieldContainer[int]
        operator: Size.Operator
        def __init__(self, operator: _Optional[_Union[Size.Operator, str]] = ..., operands: _Optional[_Iterable[int]] = ...) -> None: ...
    class Symbol(_message.Message):
        __slots__ = ["definition", "name", "variable"]
        DEFINITION_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        VARIABLE_FIELD_NUMBER: _ClassVar[int]
        definition: int
        name: str
        variable: int
        def __init__(self, name: _Optional[str] = ..., variable: _Optional[int] = ..., definition: _Optional[int] = ...) -> None: ...
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_ADD: Size.Operator
    OPERATOR_CEILING: Size.Operator
    OPERATOR_DIVIDE: Size.Operator
    OPERATOR_FLOOR: Size.Operator
    OPERATOR_FLOOR_DIVIDE: Size.Operator
    OPERATOR_MAX: Size.Operator
    OPERATOR_MIN: Size.Operator
    OPERATOR_MODULO: Size.Operator
    OPERATOR_MULTIPLY: Size.Operator
    OPERATOR_POWER: Size.Operator
    OPERATOR_ROUND: Size.Operator
    OPERATOR_TRUNCATE: Size.Operator
    OPERATOR_UNSPECIFIED: Size.Operator
    REAL_FIELD_NUMBER: _ClassVar[int]
    SYMBOL_FIELD_NUMBER: _ClassVar[int]
    integer: int
    operation: Size.Operation
    real: float
    symbol: Size.Symbol
    def __init__(self, integer: _Optional[int] = ..., real: _Optional[float] = ..., symbol: _Optional[_Union[Size.Symbol, _Mapping]] = ..., operation: _Optional[_Union[Size.Operation, _Mapping]] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ["allocate", "call", "conform", "free", "launch", "origin", "source", "view"]
    ALLOCATE_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    CONFORM_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELD_NUMBER: _ClassVar[int]
    LAUNCH_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    allocate: int
    call: Call
    conform: int
    free: Free
    launch: Launch
    origin: int
    source: str
    view: View
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., launch: _Optional[_Union[Launch, _Mapping]] = ..., view: _Optional[_Union[View, _Mapping]] = ..., allocate: _Optional[int] = ..., conform: _Optional[int] = ..., free: _Optional[_Union[Free, _Mapping]] = ..., origin: _Optional[int] = ..., source: _Optional[str] = ...) -> None: ...

class Variable(_message.Message):
    __slots__ = ["integer", "layout", "name", "real", "slot"]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    SLOT_FIELD_NUMBER: _ClassVar[int]
    integer: int
    layout: int
    name: str
    real: float
    slot: str
    def __init__(self, name: _Optional[str] = ..., layout: _Optional[int] = ..., integer: _Optional[int] = ..., real: _Optional[float] = ..., slot: _Optional[str] = ...) -> None: ...

class View(_message.Message):
    __slots__ = ["is_tracked", "offset", "output", "source"]
    IS_TRACKED_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    is_tracked: bool
    offset: int
    output: int
    source: int
    def __init__(self, source: _Optional[int] = ..., output: _Optional[int] = ..., offset: _Optional[int] = ..., is_tracked: bool = ...) -> None: ...
