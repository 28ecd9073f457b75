"""Access control: validation of the Host header, the Origin header and the token."""

import secrets

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mien.server.config import is_loopback


class AccessControlMiddleware:
    """Rejects cross-origin, DNS rebinding and unauthenticated requests."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = self._check_request(HTTPConnection(scope))
        await (response or self._app)(scope, receive, send)

    def _check_request(self, request: HTTPConnection) -> Response | None:
        """Return a response that ends the request, or None to pass it to the application."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if origin not in (None, f"http://{host}", f"https://{host}"):
            return _create_error_response(403, "Cross-origin requests are not allowed.")
        if self._token is not None:
            # Accept any Host: a DNS rebinding attacker does not have the token.
            return self._check_token(request, self._token)
        hostname = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not is_loopback(hostname):
            return _create_error_response(
                403, "Without a token, the Host header must be localhost."
            )
        return None

    def _check_token(self, request: HTTPConnection, token: str) -> Response | None:
        def matches_token(candidate: str) -> bool:
            return secrets.compare_digest(candidate.encode(), token.encode())

        # Cookies are not isolated by port, so the name includes it.
        cookie_name = f"mien-{request.scope['server'][1]}"
        # Query decoding turns "+" into a space; a token never contains spaces.
        if request.scope["path"] == "/" and matches_token(
            request.query_params.get("token", "").replace(" ", "+")
        ):
            redirect = RedirectResponse("./", 303)
            redirect.set_cookie(cookie_name, token, httponly=True, samesite="lax")
            return redirect
        bearer_token = request.headers.get("authorization", "").partition(" ")[2]
        if matches_token(bearer_token) or matches_token(request.cookies.get(cookie_name, "")):
            return None
        response = _create_error_response(
            401, "A token is required: open /?token=TOKEN, or send Authorization: Bearer TOKEN."
        )
        response.headers["WWW-Authenticate"] = "Bearer"
        return response


def _create_error_response(status_code: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status_code)
