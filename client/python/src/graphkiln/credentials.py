"""How a client and a server prove who they are."""

import codecs
import os
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import grpc

from graphkiln.errors import CredentialsError

_FILES = ("tls_ca", "tls_cert", "tls_key", "token_file")
_TOKEN_LINE = re.compile(r'(?:"?[^\s,;:"#]+"?\s*[\s,;:]\s*)?"?([\w.~+/=-]{16,})"?(?:\s+#.*)?', re.ASCII)
_SWITCH = dict.fromkeys(("1", "true", "on", "yes"), True) | dict.fromkeys(
    ("", "0", "false", "off", "no"), False
)


class CredentialOptions(TypedDict, total=False):
    """Each comes from GRAPHKILN_<NAME> unless it is given. Any but the last turns TLS on."""

    tls: bool
    tls_ca: str | os.PathLike[str]
    tls_cert: str | os.PathLike[str]
    tls_key: str | os.PathLike[str]
    tls_server_name: str
    token_file: str | os.PathLike[str]


@dataclass(frozen=True)
class Credentials:
    """Files are read for each call, so that a long job outlives a token or a certificate."""

    tls: bool = False
    tls_ca: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    tls_server_name: str = ""
    token_file: str = ""

    @classmethod
    def resolve(cls, given: CredentialOptions) -> "Credentials":
        def text(name: str) -> str:
            value = str(given.get(name, os.environ.get(_variable(name))) or "")
            return os.path.abspath(value) if value and name in _FILES else value

        texts = {name: text(name) for name in (*_FILES, "tls_server_name")}
        if (tls := _SWITCH.get(text("tls").lower())) is None:
            raise CredentialsError(f"the option 'tls' (GRAPHKILN_TLS) needs 1 or 0, not {text('tls')!r}")
        if bool(texts["tls_cert"]) != bool(texts["tls_key"]):
            raise CredentialsError("the options 'tls_cert' and 'tls_key' go together")
        return cls(tls or any(value for name, value in texts.items() if name != "token_file"), **texts)

    def as_environment(self) -> dict[str, str]:
        """For the graphkiln program."""
        return {_variable(name): str(value or "") for name, value in vars(self).items()}

    def headers(self) -> list[tuple[str, str]]:
        if not self.token_file:
            return []
        content = _read(self.token_file)
        if b"\0" in content:
            raise CredentialsError(f"{self.token_file}: it is UTF-16 or not text; save it as UTF-8")
        lines = [line.strip() for line in content.decode("utf-8-sig", "replace").splitlines()]
        found = [_TOKEN_LINE.fullmatch(line) for line in lines if line and not line.startswith("#")]
        if len(found) != 1 or not found[0]:
            raise CredentialsError(
                f"{self.token_file}: a client needs one line of TOKEN or NAME TOKEN, where a token is at "
                "least 16 letters, digits and -._~+/="
            )
        return [("authorization", f"Bearer {found[0][1]}")]

    def read_tls_files(self) -> tuple[bytes | None, ...]:
        paths = (self.tls_ca, self.tls_key, self.tls_cert)
        return tuple(_read(path).replace(codecs.BOM_UTF8, b"") if path else None for path in paths)

    def for_grpc(self) -> grpc.ChannelCredentials:
        """gRPC answers a bad file with only a failed handshake, so Python's own TLS tries each first."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        suspects = self.tls_ca
        try:
            if self.tls_ca:
                context.load_verify_locations(self.tls_ca)
            suspects = f"{self.tls_cert} and {self.tls_key}"
            if self.tls_cert:
                context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise CredentialsError(f"cannot use {suspects} as PEM without a password: {error}") from None
        roots, key, chain = self.read_tls_files()
        # Python's gRPC brings authorities of its own, which lack those that a company has added.
        system = ssl.get_default_verify_paths().cafile
        return grpc.ssl_channel_credentials(roots or (_read(system) if system else None), key, chain)


def _variable(name: str) -> str:
    return f"GRAPHKILN_{name.upper()}"


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise CredentialsError(f"{path}: cannot read the file: {error.strerror}") from None
