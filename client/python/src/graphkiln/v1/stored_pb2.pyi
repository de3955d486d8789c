from graphkiln.v1 import executable_pb2 as _executable_pb2
from graphkiln.v1 import graph_pb2 as _graph_pb2
from graphkiln.v1 import ranks_pb2 as _ranks_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StoredFile(_message.Message):
    __slots__ = ["collective_list", "executable", "graph", "magic", "rank_report", "request", "version"]
    COLLECTIVE_LIST_FIELD_NUMBER: _ClassVar[int]
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    MAGIC_FIELD_NUMBER: _ClassVar[int]
    RANK_REPORT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    collective_list: _ranks_pb2.RankReport
    executable: _executable_pb2.SealedExecutable
    graph: _graph_pb2.Graph
    magic: str
    rank_report: StoredRankReport
    request: bytes
    version: int
    def __init__(self, magic: _Optional[str] = ..., version: _Optional[int] = ..., graph: _Optional[_Union[_graph_pb2.Graph, _Mapping]] = ..., request: _Optional[bytes] = ..., rank_report: _Optional[_Union[StoredRankReport, _Mapping]] = ..., executable: _Optional[_Union[_executable_pb2.SealedExecutable, _Mapping]] = ..., collective_list: _Optional[_Union[_ranks_pb2.RankReport, _Mapping]] = ...) -> None: ...

class StoredRankReport(_message.Message):
    __slots__ = ["caller", "job", "report", "serial"]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    caller: str
    job: str
    report: _ranks_pb2.RankReport
    serial: int
    def __init__(self, job: _Optional[str] = ..., serial: _Optional[int] = ..., report: _Optional[_Union[_ranks_pb2.RankReport, _Mapping]] = ..., caller: _Optional[str] = ...) -> None: ...
