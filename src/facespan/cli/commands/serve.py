"""The `serve` command."""

import logging
import os
import secrets
import socket
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import click

from facespan.cameras.camera_file import read_camera_file
from facespan.cli import options
from facespan.cli.console import print_message
from facespan.errors import UsageError, create_missing_extra_error
from facespan.output.row_formats import escape_control_characters


@click.command("serve", context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 selects a free port.")
@click.option(
    "--max-upload",
    type=click.IntRange(1),
    default=4096,
    metavar="MIB",
    help="The maximum size of an upload request.",
)
@click.option(
    "--keep-minutes",
    type=click.FloatRange(0.01, 1e6),
    default=60,
    metavar="MINUTES",
    help="The retention period of jobs and of faces indexed for review.",
)
@options.create_repeatable_option(
    "--cors-origin",
    "ORIGIN",
    "Allow browser requests from this origin. Repeatable.",
    "cors_origins",
)
@click.option(
    "--root",
    "roots",
    multiple=True,
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="Let clients index, tag and download the files below DIR, and back up. Repeatable.",
)
@click.option(
    "--cameras", metavar="FILE", help="Supervise the cameras of this TOML file, and send events."
)
@options.gallery_options
def run_server(
    settings: options.GallerySettings,
    host: str,
    port: int,
    max_upload: int,
    keep_minutes: float,
    cors_origins: tuple[str, ...],
    roots: tuple[str, ...],
    cameras: str | None,
) -> None:
    """Serve the HTTP API and the review page. The token is FACESPAN_TOKEN, or is generated."""
    try:
        import python_multipart  # noqa: F401 - otherwise FastAPI raises its own error
        import uvicorn

        from facespan.server import Limits, create_app
        from facespan.server.protocol import BoundedProtocol
    except ImportError:
        raise create_missing_extra_error("server") from None

    # Read first, so that an invalid file creates no gallery.
    if cameras is not None and not read_camera_file(Path(cameras)).cameras:
        print_message("The camera file lists no cameras.")
    configured_token = os.environ.get("FACESPAN_TOKEN", "").strip()
    token = configured_token or secrets.token_urlsafe(24)
    limits = Limits(upload_bytes=max_upload << 20, keep_seconds=60 * keep_minutes)
    with _create_listener(host, port) as listener, settings.open_gallery(create=True) as gallery:
        app = create_app(
            gallery, token, limits, cors_origins=cors_origins, roots=roots, cameras=cameras
        )
        name = gallery.engine.name
        address = _format_url(listener)
        print_message(f"Serving on {address} with the engine {name}. Ctrl-C stops it.")
        if not configured_token:  # standard output, so that the token stays out of the log
            print(f"Token: {token}\nReview page: {address}/#token={token}", flush=True)
        _log_to_stderr()
        config = uvicorn.Config(
            app,
            http=BoundedProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=10,
        )
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise UsageError(f"cannot listen on {host}, port {port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # avoids a 40 ms Nagle delay
    return listener


def _format_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    address = ip_address(host)
    if not address.is_loopback:
        print_message(
            "Other hosts can connect, and HTTP is not encrypted; use a TLS reverse proxy."
        )
    host = "localhost" if address.is_unspecified else host
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _EscapingFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        first, *traceback = super().format(record).split("\n")
        return "\n  ".join([first, *map(escape_control_characters, traceback)])


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("facespan").setLevel(logging.INFO)
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it logs request bodies
