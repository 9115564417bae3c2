"""Receives OTLP from running agents, over HTTP and gRPC, into a store."""

from .address import DEFAULT_GRPC, DEFAULT_HTTP, TOKEN_VARIABLE, ListenError
from .receiver import Receiver

__all__ = ["DEFAULT_GRPC", "DEFAULT_HTTP", "TOKEN_VARIABLE", "ListenError", "Receiver"]
