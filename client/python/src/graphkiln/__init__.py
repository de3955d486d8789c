"""A client for the graphkiln service. For PyTorch, `torch.compile(model, backend="graphkiln")` is enough."""

from graphkiln.builder import GraphBuilder
from graphkiln.client import Client, CompileOptions
from graphkiln.errors import (
    CollectiveMismatchError,
    CompileError,
    CredentialsError,
    Error,
    MemoryBudgetError,
    ServerUnavailableError,
)
from graphkiln.onnx.simplify import simplify
from graphkiln.pytorch.explain import explain
from graphkiln.trainers import register

__all__ = [
    "Client",
    "CollectiveMismatchError",
    "CompileError",
    "CompileOptions",
    "CredentialsError",
    "Error",
    "GraphBuilder",
    "MemoryBudgetError",
    "ServerUnavailableError",
    "explain",
    "register",
    "simplify",
]
