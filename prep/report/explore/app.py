"""The page's routes. A row is named by its number, so that no request can name a file."""

import io
from pathlib import Path
from threading import Thread
from typing import Any

from flask import Flask, Response, abort, render_template, request, send_file
from werkzeug.exceptions import HTTPException

from prep.core.errors import PrepError
from prep.report.explore.decisions import Changed, Decisions
from prep.report.explore.details import describe_rows, summary
from prep.report.explore.histograms import Histograms
from prep.report.explore.media import RowMedia
from prep.report.explore.selection import Selector
from prep.report.explore.serving import protect
from prep.report.explore.table import RowTable

Answer = dict[str, Any]


def create_app(table: RowTable, decisions: Decisions, token: str) -> Flask:
    app = Flask(__name__, static_url_path=f"/{token}/static", template_folder="static")
    app.json.sort_keys = False  # type: ignore[attr-defined]
    protect(app, token)
    selector, media = Selector(table, decisions), RowMedia(table)
    histograms, api = Histograms(table, selector), f"/{token}/api"

    @app.before_request
    def check_row() -> None:
        if (request.view_args or {}).get("number", -1) >= len(table.rows):
            abort(404, "The version has no such row.")

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> tuple[Answer, int]:
        return {"error": error.description}, error.code or 500

    @app.errorhandler(OSError)
    @app.errorhandler(PrepError)
    def failed(error: Exception) -> tuple[Answer, int]:
        return {"error": str(error)}, 409 if isinstance(error, Changed) else 400

    @app.get("/")
    def page() -> str:
        return render_template("index.html", token=token, title=table.version.label)

    @app.get(f"/{token}/report.css")
    def styles() -> Response:
        return send_file(Path(__file__).parent.parent / "page.css")

    @app.get(f"{api}/about")
    def about() -> Answer:
        return table.about() | {"histograms": histograms.usual}

    @app.get(f"{api}/rows")
    def rows() -> Answer:
        numbers, found = selector.page(request.args)
        shown, standing = table.chosen_columns(request.args.getlist("column"), table.shown), decisions.standing()
        return found | {"columns": shown, "rows": [summary(table, standing, number, shown) for number in numbers]}

    @app.get(f"{api}/histograms")
    def counted() -> Answer:
        found = histograms.of_view(request.args)
        # The page is drawn by now, and its user has yet to type.
        Thread(target=selector.prepare_search, daemon=True).start()
        return {"histograms": found}

    @app.get(f"{api}/rows/<int:number>")
    def row(number: int) -> Answer:
        return {"rows": describe_rows(table, decisions.standing(), number, request.args.get("finding"))}

    @app.get(f"{api}/rows/<int:number>/media")
    def outline(number: int) -> Answer:
        return media.outline(number)

    @app.get(f"/{token}/media/<int:number>/<any(audio, video, spectrogram):kind>")
    def clip(number: int, kind: str) -> Response:
        data, mimetype = media.encoded(number, kind)
        return send_file(io.BytesIO(data), mimetype)

    @app.get(f"{api}/corrections")
    def corrections() -> Answer:
        return decisions.about()

    @app.post(f"{api}/rows/<int:number>/decision")
    def decide(number: int) -> Answer:
        body = request.get_json()
        if not isinstance(body, dict):
            abort(400, "A decision is a JSON object.")
        return {"state": decisions.decide(table, number, body.get("action"), body.get("text"), body.get("seen"))}

    return app
