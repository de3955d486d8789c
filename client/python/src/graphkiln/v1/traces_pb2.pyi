from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FindTraceRequest(_message.Message):
    __slots__ = ["kernel_target", "key", "omits_trace"]
    KERNEL_TARGET_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    OMITS_TRACE_FIELD_NUMBER: _ClassVar[int]
    kernel_target: str
    key: str
    omits_trace: bool
    def __init__(self, key: _Optional[str] = ..., kernel_target: _Optional[str] = ..., omits_trace: bool = ...) -> None: ...

class FindTraceResponse(_message.Message):
    __slots__ = ["is_found", "maker", "nearest_key", "refusal", "trace"]
    IS_FOUND_FIELD_NUMBER: _ClassVar[int]
    MAKER_FIELD_NUMBER: _ClassVar[int]
    NEAREST_KEY_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    is_found: bool
    maker: Maker
    nearest_key: str
    refusal: str
    trace: bytes
    def __init__(self, maker: _Optional[_Union[Maker, _Mapping]] = ..., refusal: _Optional[str] = ..., is_found: bool = ..., trace: _Optional[bytes] = ..., nearest_key: _Optional[str] = ...) -> None: ...

class Maker(_message.Message):
    __slots__ = ["digest", "purge"]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    PURGE_FIELD_NUMBER: _ClassVar[int]
    digest: str
    purge: str
    def __init__(self, digest: _Optional[str] = ..., purge: _Optional[str] = ...) -> None: ...

class ReportStartRequest(_message.Message):
    __slots__ = ["module", "name", "orders", "result", "seconds_saved"]
    class Result(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    MODULE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    RESULT_LOCAL_HIT: ReportStartRequest.Result
    RESULT_MISS: ReportStartRequest.Result
    RESULT_SERVER_HIT: ReportStartRequest.Result
    RESULT_UNSTORED: ReportStartRequest.Result
    SECONDS_SAVED_FIELD_NUMBER: _ClassVar[int]
    module: str
    name: str
    orders: _containers.RepeatedScalarFieldContainer[str]
    result: ReportStartRequest.Result
    seconds_saved: float
    def __init__(self, result: _Optional[_Union[ReportStartRequest.Result, str]] = ..., seconds_saved: _Optional[float] = ..., module: _Optional[str] = ..., name: _Optional[str] = ..., orders: _Optional[_Iterable[str]] = ...) -> None: ...

class ReportStartResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class SealedTrace(_message.Message):
    __slots__ = ["content", "sha256", "version"]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    content: bytes
    sha256: str
    version: int
    def __init__(self, version: _Optional[int] = ..., content: _Optional[bytes] = ..., sha256: _Optional[str] = ...) -> None: ...

class StoreTraceRequest(_message.Message):
    __slots__ = ["key", "trace"]
    KEY_FIELD_NUMBER: _ClassVar[int]
    TRACE_FIELD_NUMBER: _ClassVar[int]
    key: str
    trace: bytes
    def __init__(self, key: _Optional[str] = ..., trace: _Optional[bytes] = ...) -> None: ...

class StoreTraceResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Trace(_message.Message):
    __slots__ = ["compiles", "description", "key", "maker", "seconds"]
    class Compile(_message.Message):
        __slots__ = ["request", "response", "sha256"]
        REQUEST_FIELD_NUMBER: _ClassVar[int]
        RESPONSE_FIELD_NUMBER: _ClassVar[int]
        SHA256_FIELD_NUMBER: _ClassVar[int]
        request: bytes
        response: bytes
        sha256: str
        def __init__(self, request: _Optional[bytes] = ..., sha256: _Optional[str] = ..., response: _Optional[bytes] = ...) -> None: ...
    COMPILES_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    MAKER_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    compiles: _containers.RepeatedCompositeFieldContainer[Trace.Compile]
    description: str
    key: str
    maker: Maker
    seconds: float
    def __init__(self, key: _Optional[str] = ..., maker: _Optional[_Union[Maker, _Mapping]] = ..., description: _Optional[str] = ..., compiles: _Optional[_Iterable[_Union[Trace.Compile, _Mapping]]] = ..., seconds: _Optional[float] = ...) -> None: ...
