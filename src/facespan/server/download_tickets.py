"""Cookies that let a browser save one download to disk, which it does without sending the token.

A ticket is signed and not stored, so every worker process accepts it.
"""

import hmac
import time

from fastapi import Request, Response

TICKET_SECONDS = 60
_COOKIE_NAME = "facespan_download"


def issue_ticket(request: Request) -> Response:
    """Return an empty response whose cookie authorizes GET of the URL of `request`."""
    ticket = _sign_url(request, str(int(time.time() + TICKET_SECONDS)))
    response = Response(status_code=204)
    # The default path is that which the browser sees, also behind a proxy.
    response.set_cookie(
        _COOKIE_NAME, ticket, TICKET_SECONDS, path=None, httponly=True, samesite="strict"
    )
    return response


def has_valid_ticket(request: Request) -> bool:
    """Return whether `request` is a GET with an unexpired ticket for its path and query."""
    ticket = request.cookies.get(_COOKIE_NAME, "")
    expiry = ticket.partition(".")[0]
    return (
        request.method == "GET"
        and hmac.compare_digest(ticket.encode(), _sign_url(request, expiry).encode())
        and time.time() < int(expiry)
    )


def _sign_url(request: Request, expiry: str) -> str:
    message = ascii((expiry, request.scope["path"], request.scope["query_string"])).encode()
    return f"{expiry}.{hmac.digest(request.app.state.ticket_key, message, 'sha256').hex()}"
