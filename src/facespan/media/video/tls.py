"""Certificate trust for TLS streams. FFmpeg's wheel does not locate the system's CA bundle."""

import os
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import certifi

from facespan.errors import MediaError

_CA_FILE_VARIABLE = "FACESPAN_CA_FILE"
_DEFAULT_PORTS = {"https": 443, "rtmps": 443, "rtsps": 322, "tls": 443}
_PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_TIMEOUT_SECONDS = 5.0


@contextmanager
def create_ca_bundle() -> Iterator[str]:
    """Yield a temporary PEM file of the system's, certifi's and ``FACESPAN_CA_FILE``'s roots."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    certificates = [*context.get_ca_certs(binary_form=True), *_read_user_certificates()]
    with TemporaryDirectory(prefix="facespan-ca-") as directory:
        path = Path(directory, "bundle.pem")
        path.write_text("".join(map(ssl.DER_cert_to_PEM_cert, certificates)), "ascii")
        yield str(path)


def verify_server(url: str, ca_bundle: str) -> str | None:
    """Repeat a TLS handshake, for whose failure FFmpeg reports only "Input/output error".

    An untrusted certificate raises `MediaError`. A camera's certificate rarely names its address,
    so if that exact certificate is in ``FACESPAN_CA_FILE``, its name is returned. `ca_bundle` is
    then reduced to it, so that no other certificate with that name is accepted.
    """
    try:
        parts = urlsplit(url)
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            return None
        address = parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]
        certificate, fields = _fetch_certificate(address, ca_bundle, check_hostname=False)
        if certificate and certificate in _read_user_certificates():
            Path(ca_bundle).write_text(ssl.DER_cert_to_PEM_cert(certificate), "ascii")
            names = [value for _, value in fields.get("subjectAltName", ())]
            names += [v for part in fields["subject"] for key, v in part if key == "commonName"]
            return next(iter(names), None)
        _fetch_certificate(address, ca_bundle, check_hostname=True)
    except ssl.SSLCertVerificationError as error:
        raise MediaError(
            f"the TLS certificate is not trusted ({error.verify_message.rstrip('.')}); to trust a"
            f" camera's own certificate, set {_CA_FILE_VARIABLE} to a PEM file that holds it"
        ) from None
    except (OSError, ValueError):
        pass  # not a certificate failure, so FFmpeg's error applies
    return None


def _fetch_certificate(
    address: tuple[str, int], ca_bundle: str, *, check_hostname: bool
) -> tuple[bytes | None, dict[str, Any]]:
    """Return the verified certificate of a server, in DER form and as parsed fields."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(ca_bundle)
    context.check_hostname = check_hostname
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    with (
        socket.create_connection(address, _TIMEOUT_SECONDS) as connection,
        context.wrap_socket(connection, server_hostname=address[0]) as tls_socket,
    ):
        return tls_socket.getpeercert(binary_form=True), tls_socket.getpeercert() or {}


def _read_user_certificates() -> list[bytes]:
    if not (path := os.environ.get(_CA_FILE_VARIABLE)):
        return []
    try:
        blocks = _PEM_CERTIFICATE.findall(Path(path).expanduser().read_text("latin-1"))
        certificates = [ssl.PEM_cert_to_DER_cert(block) for block in blocks]
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=b"".join(certificates))
    except (ssl.SSLError, ValueError):
        raise MediaError(f"{_CA_FILE_VARIABLE}={path} holds no valid PEM certificate") from None
    except OSError as error:
        raise MediaError(f"{_CA_FILE_VARIABLE}={path} cannot be read: {error.strerror}") from None
    return certificates
