from graphkiln.v1 import executable_pb2 as _executable_pb2
from graphkiln.v1 import graph_pb2 as _graph_pb2
from graphkiln.v1 import ranks_pb2 as _ranks_pb2
from graphkiln.v1 import traces_pb2 as _traces_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

CACHE_MODE_BYPASS: CacheMode
CACHE_MODE_REFRESH: CacheMode
CACHE_MODE_USE: CacheMode
CACHE_RESULT_HIT: CacheResult
CACHE_RESULT_MERGED: CacheResult
CACHE_RESULT_MISS: CacheResult
DESCRIPTOR: _descriptor.FileDescriptor
MISS_REASON_BYPASSED: MissReason
MISS_REASON_DAMAGED: MissReason
MISS_REASON_NEW_GRAPH: MissReason
MISS_REASON_OTHER_OPTIONS: MissReason
MISS_REASON_OTHER_VERSION: MissReason
MISS_REASON_REFRESHED: MissReason
MISS_REASON_UNSPECIFIED: MissReason

class CheckRanksRequest(_message.Message):
    __slots__ = ["hold", "job", "report", "waiting_rank"]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    WAITING_RANK_FIELD_NUMBER: _ClassVar[int]
    hold: Hold
    job: str
    report: _ranks_pb2.RankReport
    waiting_rank: int
    def __init__(self, job: _Optional[str] = ..., report: _Optional[_Union[_ranks_pb2.RankReport, _Mapping]] = ..., waiting_rank: _Optional[int] = ..., hold: _Optional[_Union[Hold, _Mapping]] = ...) -> None: ...

class CheckRanksResponse(_message.Message):
    __slots__ = ["cleared", "rank_is_waiting", "records_directory", "report_is_missing", "verdict"]
    CLEARED_FIELD_NUMBER: _ClassVar[int]
    RANK_IS_WAITING_FIELD_NUMBER: _ClassVar[int]
    RECORDS_DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    REPORT_IS_MISSING_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    cleared: int
    rank_is_waiting: bool
    records_directory: str
    report_is_missing: bool
    verdict: _ranks_pb2.Verdict
    def __init__(self, verdict: _Optional[_Union[_ranks_pb2.Verdict, _Mapping]] = ..., cleared: _Optional[int] = ..., rank_is_waiting: bool = ..., records_directory: _Optional[str] = ..., report_is_missing: bool = ...) -> None: ...

class CompileOptions(_message.Message):
    __slots__ = ["alignment", "bounds", "disable", "fixed_point", "fold_budget", "half_limits", "is_quick", "keep_order", "keep_rounding", "kernel_target", "memory_budget", "passes", "pipeline", "reserved_bytes", "saved_share", "streams", "target_opset"]
    ALIGNMENT_FIELD_NUMBER: _ClassVar[int]
    BOUNDS_FIELD_NUMBER: _ClassVar[int]
    DISABLE_FIELD_NUMBER: _ClassVar[int]
    FIXED_POINT_FIELD_NUMBER: _ClassVar[int]
    FOLD_BUDGET_FIELD_NUMBER: _ClassVar[int]
    HALF_LIMITS_FIELD_NUMBER: _ClassVar[int]
    IS_QUICK_FIELD_NUMBER: _ClassVar[int]
    KEEP_ORDER_FIELD_NUMBER: _ClassVar[int]
    KEEP_ROUNDING_FIELD_NUMBER: _ClassVar[int]
    KERNEL_TARGET_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BUDGET_FIELD_NUMBER: _ClassVar[int]
    PASSES_FIELD_NUMBER: _ClassVar[int]
    PIPELINE_FIELD_NUMBER: _ClassVar[int]
    RESERVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    SAVED_SHARE_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    TARGET_OPSET_FIELD_NUMBER: _ClassVar[int]
    alignment: int
    bounds: _containers.RepeatedCompositeFieldContainer[_graph_pb2.Bound]
    disable: _containers.RepeatedScalarFieldContainer[str]
    fixed_point: bool
    fold_budget: int
    half_limits: _executable_pb2.HalfBytes
    is_quick: bool
    keep_order: bool
    keep_rounding: bool
    kernel_target: str
    memory_budget: int
    passes: _containers.RepeatedScalarFieldContainer[str]
    pipeline: str
    reserved_bytes: int
    saved_share: float
    streams: int
    target_opset: int
    def __init__(self, pipeline: _Optional[str] = ..., passes: _Optional[_Iterable[str]] = ..., fixed_point: bool = ..., disable: _Optional[_Iterable[str]] = ..., fold_budget: _Optional[int] = ..., keep_rounding: bool = ..., target_opset: _Optional[int] = ..., memory_budget: _Optional[int] = ..., reserved_bytes: _Optional[int] = ..., bounds: _Optional[_Iterable[_Union[_graph_pb2.Bound, _Mapping]]] = ..., streams: _Optional[int] = ..., alignment: _Optional[int] = ..., keep_order: bool = ..., kernel_target: _Optional[str] = ..., half_limits: _Optional[_Union[_executable_pb2.HalfBytes, _Mapping]] = ..., is_quick: bool = ..., saved_share: _Optional[float] = ...) -> None: ...

class CompileRequest(_message.Message):
    __slots__ = ["cache", "eager", "executable", "graph", "include_order", "module", "name", "options", "save_graphs"]
    CACHE_FIELD_NUMBER: _ClassVar[int]
    EAGER_FIELD_NUMBER: _ClassVar[int]
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_ORDER_FIELD_NUMBER: _ClassVar[int]
    MODULE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SAVE_GRAPHS_FIELD_NUMBER: _ClassVar[int]
    cache: CacheMode
    eager: bool
    executable: _executable_pb2.ExecutableOptions
    graph: _graph_pb2.Graph
    include_order: bool
    module: str
    name: str
    options: CompileOptions
    save_graphs: bool
    def __init__(self, graph: _Optional[_Union[_graph_pb2.Graph, _Mapping]] = ..., options: _Optional[_Union[CompileOptions, _Mapping]] = ..., module: _Optional[str] = ..., name: _Optional[str] = ..., eager: bool = ..., save_graphs: bool = ..., cache: _Optional[_Union[CacheMode, str]] = ..., executable: _Optional[_Union[_executable_pb2.ExecutableOptions, _Mapping]] = ..., include_order: bool = ...) -> None: ...

class CompileResponse(_message.Message):
    __slots__ = ["cache", "is_uncacheable", "miss_reason", "order", "pass_runs", "plan_microseconds", "record_path", "request_id", "result", "saved_graphs_directory", "server_build", "warnings"]
    CACHE_FIELD_NUMBER: _ClassVar[int]
    IS_UNCACHEABLE_FIELD_NUMBER: _ClassVar[int]
    MISS_REASON_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    PASS_RUNS_FIELD_NUMBER: _ClassVar[int]
    PLAN_MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    RECORD_PATH_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    SAVED_GRAPHS_DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    SERVER_BUILD_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    cache: CacheResult
    is_uncacheable: bool
    miss_reason: MissReason
    order: str
    pass_runs: _containers.RepeatedCompositeFieldContainer[PassRun]
    plan_microseconds: int
    record_path: str
    request_id: str
    result: CompileResult
    saved_graphs_directory: str
    server_build: str
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, result: _Optional[_Union[CompileResult, _Mapping]] = ..., request_id: _Optional[str] = ..., pass_runs: _Optional[_Iterable[_Union[PassRun, _Mapping]]] = ..., record_path: _Optional[str] = ..., saved_graphs_directory: _Optional[str] = ..., warnings: _Optional[_Iterable[str]] = ..., cache: _Optional[_Union[CacheResult, str]] = ..., miss_reason: _Optional[_Union[MissReason, str]] = ..., plan_microseconds: _Optional[int] = ..., order: _Optional[str] = ..., is_uncacheable: bool = ..., server_build: _Optional[str] = ...) -> None: ...

class CompileResult(_message.Message):
    __slots__ = ["executable", "graph", "op_counts", "pipeline", "plan", "rewrite_counts", "rounds", "still_changing_passes", "unfused_counts"]
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    OP_COUNTS_FIELD_NUMBER: _ClassVar[int]
    PIPELINE_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    REWRITE_COUNTS_FIELD_NUMBER: _ClassVar[int]
    ROUNDS_FIELD_NUMBER: _ClassVar[int]
    STILL_CHANGING_PASSES_FIELD_NUMBER: _ClassVar[int]
    UNFUSED_COUNTS_FIELD_NUMBER: _ClassVar[int]
    executable: _executable_pb2.SealedExecutable
    graph: _graph_pb2.Graph
    op_counts: _containers.RepeatedCompositeFieldContainer[OpCount]
    pipeline: str
    plan: _graph_pb2.Plan
    rewrite_counts: _containers.RepeatedCompositeFieldContainer[RewriteCount]
    rounds: int
    still_changing_passes: _containers.RepeatedScalarFieldContainer[str]
    unfused_counts: _containers.RepeatedCompositeFieldContainer[UnfusedCount]
    def __init__(self, graph: _Optional[_Union[_graph_pb2.Graph, _Mapping]] = ..., plan: _Optional[_Union[_graph_pb2.Plan, _Mapping]] = ..., op_counts: _Optional[_Iterable[_Union[OpCount, _Mapping]]] = ..., pipeline: _Optional[str] = ..., rounds: _Optional[int] = ..., still_changing_passes: _Optional[_Iterable[str]] = ..., rewrite_counts: _Optional[_Iterable[_Union[RewriteCount, _Mapping]]] = ..., unfused_counts: _Optional[_Iterable[_Union[UnfusedCount, _Mapping]]] = ..., executable: _Optional[_Union[_executable_pb2.SealedExecutable, _Mapping]] = ...) -> None: ...

class ExportRecordsRequest(_message.Message):
    __slots__ = ["filter"]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    filter: RecordFilter
    def __init__(self, filter: _Optional[_Union[RecordFilter, _Mapping]] = ...) -> None: ...

class ExportRecordsResponse(_message.Message):
    __slots__ = ["records"]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[Record]
    def __init__(self, records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ...) -> None: ...

class Hold(_message.Message):
    __slots__ = ["milliseconds", "until_cleared"]
    MILLISECONDS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_CLEARED_FIELD_NUMBER: _ClassVar[int]
    milliseconds: int
    until_cleared: int
    def __init__(self, milliseconds: _Optional[int] = ..., until_cleared: _Optional[int] = ...) -> None: ...

class ListPassesRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ListPassesResponse(_message.Message):
    __slots__ = ["kernel_passes", "passes", "pipelines"]
    class Pass(_message.Message):
        __slots__ = ["name", "rewrites", "summary"]
        NAME_FIELD_NUMBER: _ClassVar[int]
        REWRITES_FIELD_NUMBER: _ClassVar[int]
        SUMMARY_FIELD_NUMBER: _ClassVar[int]
        name: str
        rewrites: _containers.RepeatedCompositeFieldContainer[ListPassesResponse.Rewrite]
        summary: str
        def __init__(self, name: _Optional[str] = ..., summary: _Optional[str] = ..., rewrites: _Optional[_Iterable[_Union[ListPassesResponse.Rewrite, _Mapping]]] = ...) -> None: ...
    class Pipeline(_message.Message):
        __slots__ = ["fixed_point", "name", "passes", "summary"]
        FIXED_POINT_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        PASSES_FIELD_NUMBER: _ClassVar[int]
        SUMMARY_FIELD_NUMBER: _ClassVar[int]
        fixed_point: bool
        name: str
        passes: _containers.RepeatedScalarFieldContainer[str]
        summary: str
        def __init__(self, name: _Optional[str] = ..., summary: _Optional[str] = ..., passes: _Optional[_Iterable[str]] = ..., fixed_point: bool = ...) -> None: ...
    class Rewrite(_message.Message):
        __slots__ = ["changes_rounding", "first_opset", "name", "pattern"]
        CHANGES_ROUNDING_FIELD_NUMBER: _ClassVar[int]
        FIRST_OPSET_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        PATTERN_FIELD_NUMBER: _ClassVar[int]
        changes_rounding: bool
        first_opset: int
        name: str
        pattern: str
        def __init__(self, name: _Optional[str] = ..., pattern: _Optional[str] = ..., changes_rounding: bool = ..., first_opset: _Optional[int] = ...) -> None: ...
    KERNEL_PASSES_FIELD_NUMBER: _ClassVar[int]
    PASSES_FIELD_NUMBER: _ClassVar[int]
    PIPELINES_FIELD_NUMBER: _ClassVar[int]
    kernel_passes: _containers.RepeatedCompositeFieldContainer[ListPassesResponse.Pass]
    passes: _containers.RepeatedCompositeFieldContainer[ListPassesResponse.Pass]
    pipelines: _containers.RepeatedCompositeFieldContainer[ListPassesResponse.Pipeline]
    def __init__(self, passes: _Optional[_Iterable[_Union[ListPassesResponse.Pass, _Mapping]]] = ..., pipelines: _Optional[_Iterable[_Union[ListPassesResponse.Pipeline, _Mapping]]] = ..., kernel_passes: _Optional[_Iterable[_Union[ListPassesResponse.Pass, _Mapping]]] = ...) -> None: ...

class ListRecordsRequest(_message.Message):
    __slots__ = ["filter", "include_text"]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_TEXT_FIELD_NUMBER: _ClassVar[int]
    filter: RecordFilter
    include_text: bool
    def __init__(self, filter: _Optional[_Union[RecordFilter, _Mapping]] = ..., include_text: bool = ...) -> None: ...

class ListRecordsResponse(_message.Message):
    __slots__ = ["records"]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[Record]
    def __init__(self, records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ...) -> None: ...

class OpCount(_message.Message):
    __slots__ = ["after", "before", "op"]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    after: int
    before: int
    op: str
    def __init__(self, op: _Optional[str] = ..., before: _Optional[int] = ..., after: _Optional[int] = ...) -> None: ...

class PassRun(_message.Message):
    __slots__ = ["changed", "full_name", "microseconds", "pass_name", "round"]
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    FULL_NAME_FIELD_NUMBER: _ClassVar[int]
    MICROSECONDS_FIELD_NUMBER: _ClassVar[int]
    PASS_NAME_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    changed: bool
    full_name: str
    microseconds: int
    pass_name: str
    round: int
    def __init__(self, full_name: _Optional[str] = ..., pass_name: _Optional[str] = ..., round: _Optional[int] = ..., changed: bool = ..., microseconds: _Optional[int] = ...) -> None: ...

class PurgeCacheRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class PurgeCacheResponse(_message.Message):
    __slots__ = ["disk_bytes", "disk_entries", "memory_entries", "store_entries"]
    DISK_BYTES_FIELD_NUMBER: _ClassVar[int]
    DISK_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    STORE_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    disk_bytes: int
    disk_entries: int
    memory_entries: int
    store_entries: int
    def __init__(self, memory_entries: _Optional[int] = ..., disk_entries: _Optional[int] = ..., disk_bytes: _Optional[int] = ..., store_entries: _Optional[int] = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ["caller", "module", "name", "path", "request_id", "steps", "text"]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    MODULE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    caller: str
    module: str
    name: str
    path: str
    request_id: str
    steps: int
    text: str
    def __init__(self, module: _Optional[str] = ..., name: _Optional[str] = ..., request_id: _Optional[str] = ..., steps: _Optional[int] = ..., path: _Optional[str] = ..., text: _Optional[str] = ..., caller: _Optional[str] = ...) -> None: ...

class RecordFilter(_message.Message):
    __slots__ = ["module", "name"]
    MODULE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    module: str
    name: str
    def __init__(self, module: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class RewriteCount(_message.Message):
    __slots__ = ["count", "rewrite"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    REWRITE_FIELD_NUMBER: _ClassVar[int]
    count: int
    rewrite: str
    def __init__(self, rewrite: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...

class UnfusedCount(_message.Message):
    __slots__ = ["count", "op", "reason"]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    count: int
    op: str
    reason: str
    def __init__(self, op: _Optional[str] = ..., reason: _Optional[str] = ..., count: _Optional[int] = ...) -> None: ...

class CacheMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class CacheResult(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class MissReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
