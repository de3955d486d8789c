from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
FINDING_AGREED: Finding
FINDING_DIFFERENT_OP: Finding
FINDING_DIFFERENT_REDUCE_OP: Finding
FINDING_DIFFERENT_ROOT: Finding
FINDING_DIFFERENT_SHAPE: Finding
FINDING_DIFFERENT_TYPE: Finding
FINDING_MISSING_COLLECTIVE: Finding
FINDING_UNDECIDED: Finding
FINDING_UNMATCHED_TRANSFER: Finding
FINDING_WAIT_CYCLE: Finding
MOMENT_AHEAD: Moment
MOMENT_FINISHED: Moment
MOMENT_UNDER_WAY: Moment

class Channel(_message.Message):
    __slots__ = ["issued", "name", "point_to_point", "ranks"]
    ISSUED_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    POINT_TO_POINT_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    issued: int
    name: str
    point_to_point: bool
    ranks: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., ranks: _Optional[_Iterable[int]] = ..., point_to_point: bool = ..., issued: _Optional[int] = ...) -> None: ...

class Collective(_message.Message):
    __slots__ = ["bytes", "channel", "dtype", "node", "op", "overlap", "reduce_op", "root", "shape", "source"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_FIELD_NUMBER: _ClassVar[int]
    REDUCE_OP_FIELD_NUMBER: _ClassVar[int]
    ROOT_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    channel: int
    dtype: str
    node: str
    op: str
    overlap: int
    reduce_op: str
    root: int
    shape: str
    source: str
    def __init__(self, channel: _Optional[int] = ..., op: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[str] = ..., bytes: _Optional[int] = ..., reduce_op: _Optional[str] = ..., root: _Optional[int] = ..., overlap: _Optional[int] = ..., node: _Optional[str] = ..., source: _Optional[str] = ...) -> None: ...

class RankReport(_message.Message):
    __slots__ = ["channels", "collectives", "list_digest", "lists_every_transfer", "moment", "rank", "roots", "world_size"]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    COLLECTIVES_FIELD_NUMBER: _ClassVar[int]
    LISTS_EVERY_TRANSFER_FIELD_NUMBER: _ClassVar[int]
    LIST_DIGEST_FIELD_NUMBER: _ClassVar[int]
    MOMENT_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    ROOTS_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    channels: _containers.RepeatedCompositeFieldContainer[Channel]
    collectives: _containers.RepeatedCompositeFieldContainer[Collective]
    list_digest: str
    lists_every_transfer: bool
    moment: Moment
    rank: int
    roots: _containers.RepeatedScalarFieldContainer[int]
    world_size: int
    def __init__(self, rank: _Optional[int] = ..., world_size: _Optional[int] = ..., moment: _Optional[_Union[Moment, str]] = ..., channels: _Optional[_Iterable[_Union[Channel, _Mapping]]] = ..., lists_every_transfer: bool = ..., collectives: _Optional[_Iterable[_Union[Collective, _Mapping]]] = ..., list_digest: _Optional[str] = ..., roots: _Optional[_Iterable[int]] = ...) -> None: ...

class Verdict(_message.Message):
    __slots__ = ["finding", "message", "parties"]
    class Party(_message.Message):
        __slots__ = ["collective", "rank_count", "ranks"]
        COLLECTIVE_FIELD_NUMBER: _ClassVar[int]
        RANKS_FIELD_NUMBER: _ClassVar[int]
        RANK_COUNT_FIELD_NUMBER: _ClassVar[int]
        collective: Collective
        rank_count: int
        ranks: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, ranks: _Optional[_Iterable[int]] = ..., collective: _Optional[_Union[Collective, _Mapping]] = ..., rank_count: _Optional[int] = ...) -> None: ...
    FINDING_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    PARTIES_FIELD_NUMBER: _ClassVar[int]
    finding: Finding
    message: str
    parties: _containers.RepeatedCompositeFieldContainer[Verdict.Party]
    def __init__(self, finding: _Optional[_Union[Finding, str]] = ..., message: _Optional[str] = ..., parties: _Optional[_Iterable[_Union[Verdict.Party, _Mapping]]] = ...) -> None: ...

class Moment(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Finding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
