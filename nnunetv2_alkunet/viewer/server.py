"""The viewer's server. It holds patients' images, so it answers only this machine, and only at its secret address."""

import json
import secrets
import socket
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nnunetv2_alkunet.core.errors import AlkunetError, error_line
from nnunetv2_alkunet.viewer.editing import NoNoduleError
from nnunetv2_alkunet.viewer.review import ConflictError, Review
from nnunetv2_alkunet.viewer.worklist import Worklist

LOOPBACK, PAGE = "127.0.0.1", Path(__file__).with_name("page")
_HOSTS = (LOOPBACK, "localhost", "[::1]")  # at any port, since a tunnel may use another
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def serve(worklist: Worklist, port: int = 0, *, opens_browser: bool = True) -> None:
    """Until it is interrupted."""
    token, ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise AlkunetError(
            f"port {port} cannot be used ({error.strerror}). Choose another, or leave out --port."
        ) from None
    with listener, worklist.claimed():
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if len(worklist.tasks) == 1:
            worklist.review(0)  # a bad scan is refused here, and the search starts while the browser does
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        print(
            *(f"note: {note}" for note in worklist.notes),
            f"Open {address}/{token}/",
            "Ctrl-C stops it.",
            sep="\n",
            flush=True,
        )
        if opens_browser:
            # Other users can read a browser's command line. So that gets a ticket, which works once.
            Thread(target=webbrowser.open, args=[f"{address}/{ticket}"], daemon=True).start()
        app = make_app(worklist, token, ticket if opens_browser else None)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none")).run([listener])
        if unsaved := sum(each["status"] == "unsaved" for each in worklist.describe()):
            print(
                f"Scans with changes that are kept, but not yet saved as outputs: {unsaved}. Open them again to save."
            )


def make_app(worklist: Worklist, token: str, ticket: str | None = None) -> ASGIApp:
    files = {file.name: file for file in PAGE.iterdir() if file.suffix in _TYPES}

    def page(request: Request) -> Response:
        file = files.get(request.path_params.get("name", "index.html"))
        return Response(file.read_bytes(), media_type=_TYPES[file.suffix]) if file else Response(status_code=404)

    def of_scan(answer: Callable[[Review, Any], Any]) -> Callable[[Request], Any]:
        async def endpoint(request: Request) -> Response:
            try:
                given = await request.json() if request.method == "POST" else request.query_params
                content = await run_in_threadpool(lambda: answer(worklist.review(request.path_params["index"]), given))
            except (AlkunetError, OSError) as error:
                text, may_insist = (
                    str(error_line(error)).removeprefix("error: "),
                    isinstance(error, NoNoduleError | ConflictError),
                )
                return _json({"error": text, "mayInsist": may_insist}, 409 if isinstance(error, ConflictError) else 422)
            except (LookupError, TypeError, ValueError) as error:
                return _json({"error": f"The request makes no sense here ({error!r})."}, 400)
            return (
                Response(content, media_type="application/octet-stream")
                if isinstance(content, bytes)
                else _json(content)
            )

        return endpoint

    routes = [
        Route("/", page),
        Route("/scans", lambda _: _json(worklist.describe())),
        Route("/scans/{index:int}/about", of_scan(_about)),
        Route("/scans/{index:int}/plane", of_scan(_plane)),
        Route("/scans/{index:int}/place", of_scan(_place)),
        Route(
            "/scans/{index:int}/state",
            of_scan(lambda review, given: None if given.get("stamp") == str(review.stamp) else review.state()),
        ),
        Route(
            "/scans/{index:int}/act",
            of_scan(lambda review, given: {"number": review.act(given), **review.state()}),
            methods=["POST"],
        ),
        Route("/{name}", page),
    ]
    return _guarded(Starlette(routes=[Mount(f"/{token}", routes=routes)]), token, [ticket] if ticket else [])


def _about(review: Review, _: Any) -> dict[str, Any]:
    prior = review.prior
    return {"scan": review.planes.describe(), "prior": prior and prior.planes.describe(), "days": prior and prior.days}


def _plane(review: Review, given: Any) -> bytes:
    planes = review.prior.planes if review.prior and given.get("of") == "prior" else review.planes
    return planes.plane(int(given["axis"]), int(given["index"]), float(given.get("slab", 0)))


def _place(review: Review, given: Any) -> list[float] | None:
    return review.prior.place(review.planes, given["at"].split(",")) if review.prior else None


def _json(content: Any, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


def _guarded(app: ASGIApp, token: str, tickets: list[str]) -> ASGIApp:
    """`Host` keeps out a name that was rebound to this machine, and `Origin` any other site's page."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers, given = Headers(scope=scope), scope["path"].lstrip("/").partition("/")[0].encode(errors="replace")
        host = headers.get("host", "")
        is_local = (host in _HOSTS or host.rpartition(":")[0] in _HOSTS) and headers.get("origin") in (
            None,
            f"http://{host}",
        )
        answer: ASGIApp = PlainTextResponse("Open the address that alkunet view printed.", 403)
        if is_local and secrets.compare_digest(given, token.encode()):
            answer = app
        elif is_local and tickets and secrets.compare_digest(given, tickets[0].encode()):
            tickets.clear()
            answer = RedirectResponse(f"/{token}/")
        await answer(scope, receive, send_with_headers)

    return guard
