"""The addresses that the receiver listens on."""

import errno
import ipaddress
import os
import socket
from typing import Final, NamedTuple, Self
from urllib.parse import urlsplit

from ...model import TurnscopeError

DEFAULT_HTTP: Final = "127.0.0.1:4318"
DEFAULT_GRPC: Final = "127.0.0.1:4317"
TOKEN_VARIABLE: Final = "TURNSCOPE_TOKEN"


class ListenError(TurnscopeError):
    """The receiver cannot start."""


class Address(NamedTuple):
    host: str
    """An IP address, so that what is checked is what is bound."""
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `HOST:PORT`, or from a port alone, which is on loopback."""
        try:
            parts = urlsplit(f"//{text}" if ":" in text else f"//:{text}")
            if parts.port is None or parts.path:
                raise ValueError
            found = socket.getaddrinfo(parts.hostname or "127.0.0.1", None, type=socket.SOCK_STREAM)
        except (ValueError, OSError):
            raise ListenError(
                f"cannot listen on {text!r}; give HOST:PORT, such as {DEFAULT_HTTP}"
            ) from None
        return cls(str(min(found)[4][0]), parts.port)  # IPv4 sorts first

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback

    @property
    def url(self) -> str:
        """Where an agent sends to."""
        if ipaddress.ip_address(self.host).is_unspecified:
            return f"http://{socket.gethostname()}:{self.port}"
        return f"http://{self}"

    def bind(self, option: str) -> socket.socket:
        """`option` is the one that chooses another address."""
        try:
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            return socket.create_server(self, family=family)
        except OSError as error:
            in_use = error.errno == errno.EADDRINUSE
            cause = "the port is in use" if in_use else os.strerror(error.errno or 0)
            raise ListenError(
                f"cannot listen on {self}: {cause}; choose another with {option}"
            ) from None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
