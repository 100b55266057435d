"""Serves the page and its session to one user's browser, on the loopback only."""

import logging
import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import waitress
from flask import Flask, Response, abort, jsonify, render_template, request, send_file
from pydantic import ValidationError, validate_call
from werkzeug.exceptions import HTTPException
from xstatic.pkg import leaflet

from skyshot.labelling.chip_session import ChipSession
from skyshot.labelling.jobs import explained
from skyshot.labelling.scene_session import SceneSession
from skyshot.labelling.session import ExistsError, Session
from skyshot.support.errors import SkyshotError, UsageError

HOST = "127.0.0.1"
PAGE = Path(__file__).parent / "page"
ASSETS = {
    **{file.name: file for file in PAGE.iterdir() if file.suffix in (".js", ".css")},
    **{name: Path(leaflet.BASE_DIR, name) for name in ("leaflet.js", "leaflet.css")},
}
# Windows may have other ideas of these in its registry, and a module must be served as JavaScript.
TYPES = {".js": "text/javascript", ".css": "text/css"}
POLICY = (
    "default-src 'none'; script-src 'self' 'nonce-{nonce}'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# Each open tab holds one thread while it waits for news.
THREADS, WAIT_SECONDS, MOST_BYTES, MOST_LEVEL = 24, 10, 2**24, 24
# The fields of an answer that quote the library's messages.
MESSAGES = ("error", "problem", "message", "failure", "notes")


def listen(port: int) -> socket.socket:
    """Port 0 is any that is free."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise UsageError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another `port=`."
        ) from error


class Server:
    def __init__(
        self, session: Session, listener: socket.socket, wording: Callable[[str], str] = str
    ) -> None:
        """`wording` rewrites the library's messages for this front end."""
        port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
        self.address = f"http://{HOST}:{port}/?token={token}"
        self.app, self._listener = make_app(session, port, token, wording), listener

    def run(self) -> None:
        """Until it is interrupted."""
        logging.getLogger("waitress").setLevel(logging.ERROR)
        options = {"threads": THREADS, "max_request_body_size": MOST_BYTES}
        waitress.create_server(self.app, sockets=[self._listener], **options).run()


def make_app(session: Session, port: int, token: str, wording: Callable[[str], str] = str) -> Flask:
    app, nonce = Flask(__name__, static_folder=None, template_folder=PAGE), secrets.token_urlsafe(16)
    hosts = [f"{name}:{port}".removesuffix(":80") for name in (HOST, "localhost")]
    actions = {name: validate_call(getattr(session, name)) for name in session.actions}

    def answer(content: dict[str, Any]) -> Response:
        return jsonify(_reworded(content, wording))

    def state() -> dict[str, Any]:
        return session.state(request.args.get("tab", ""), request.args.get("version", 0, int))

    @app.before_request
    def admit() -> None:
        # Another site's name may be made to point here, and its pages may send requests.
        host = request.headers.get("Host")
        if host not in hosts or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            abort(403, "This page answers only to its own address.")
        if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(403, "Open the whole address that `skyshot label` printed, with its token.")

    @app.after_request
    def restrict(response: Response) -> Response:
        keep = response.status_code == 200 and response.mimetype in ("image/png", "image/jpeg")
        response.headers["Cache-Control"] = "private, max-age=3600" if keep else "no-store"
        response.headers["Content-Security-Policy"] = POLICY.format(nonce=nonce)
        response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
        response.headers["Referrer-Policy"] = "same-origin"
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    @app.errorhandler(Exception)
    def refuse(error: Exception) -> tuple[Response, int]:
        if isinstance(error, HTTPException):
            return answer({"error": error.description}), error.code or 400
        if isinstance(error, ValidationError):
            return answer({"error": f"The request is malformed: {error.errors()[0]['msg']}."}), 400
        content = {"error": explained(error), "exists": isinstance(error, ExistsError)}
        return answer(content), 409 if isinstance(error, SkyshotError) else 500

    @app.get("/")
    def page() -> str:
        modules = {file.stem: f"/assets/{file.name}?token={token}" for file in PAGE.glob("*.js")}
        about = session.about()
        return render_template(f"{session.kind}.html", about=about, token=token, nonce=nonce, modules=modules)

    @app.get("/assets/<name>")
    def asset(name: str) -> Response:
        file = ASSETS.get(name) or abort(404)
        return send_file(file, TYPES[file.suffix])

    @app.get("/state")
    def news() -> Response:
        session.wait(request.args.get("revision", -1, int), WAIT_SECONDS)
        return answer(state())

    @app.post("/do/<name>")
    def act(name: str) -> Response:
        action, arguments = actions.get(name) or abort(404), request.get_json()
        if not isinstance(arguments, dict):
            abort(400)
        result = action(**arguments | {"tab": request.args.get("tab", "")})
        return answer({"state": state()} if result is None else result)

    if isinstance(session, SceneSession):

        @app.get(f"/tiles/<int(max={MOST_LEVEL}):level>/<int:column>/<int:row>")
        def tile(level: int, column: int, row: int) -> Response:
            png = session.picture.tile(level, column, row, request.args.getlist("band", int))
            return Response(png, mimetype="image/png")

    if isinstance(session, ChipSession):

        @app.get("/chips/<int:position>")
        def thumbnail(position: int) -> Response:
            return Response(session.thumbnail(position), mimetype="image/jpeg")

    return app


def _reworded(content: Any, wording: Callable[[str], str], is_message: bool = False) -> Any:
    if isinstance(content, dict):
        return {key: _reworded(value, wording, key in MESSAGES) for key, value in content.items()}
    if is_message and isinstance(content, list):
        return [wording(each) for each in content]
    return wording(content) if is_message and content else content
