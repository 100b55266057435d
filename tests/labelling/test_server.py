"""Who is let in, and what is served."""

import socket
import subprocess
import sys

import pytest

from skyshot.labelling.server import listen, make_app

HOME, TOKEN = "http://127.0.0.1:8000", "right"
POINT = {"label": "forest", "points": [[5, 5]]}
PATHS = ["/", "/state", "/assets/scene.js", "/assets/leaflet.js", "/tiles/0/0/0"]


@pytest.fixture
def session(open_scene):
    return open_scene()


@pytest.fixture
def ask(session):
    client = make_app(session, 8000, TOKEN).test_client()

    def send(path, token=TOKEN, host=HOME, **options):
        method = "POST" if path.startswith("/do/") else "GET"
        query = {} if token is None else {"token": token}
        return client.open(path, base_url=host, query_string=query, method=method, buffered=True, **options)

    return send


@pytest.mark.parametrize(
    "wrong",
    [
        {"token": None},
        {"token": ""},
        {"token": "wröng"},
        {"host": "http://other.example:8000"},
        {"host": "http://127.0.0.1:8001"},
        {"headers": {"Origin": "http://other.example"}},
        {"headers": {"Origin": "http://127.0.0.1:8001"}},
        {"headers": {"Origin": "null"}},
    ],
)
def test_everything_needs_the_token_the_host_and_the_origin(ask, session, wrong):
    assert {ask(path).status_code for path in PATHS} == {200}
    assert {ask(path, **wrong).status_code for path in PATHS} == {403}
    assert ask("/do/add", json=POINT, **wrong).status_code == 403
    assert not session.current().labels
    assert ask("/do/add", json=POINT, headers={"Origin": HOME}).status_code == 200
    assert len(session.current().labels) == 1


@pytest.mark.parametrize(
    "path",
    [
        "/scene.tif",
        "/assets/base.html",
        "/assets/..%2Fserver.py",
        "/static/scene.js",
        "/do/close",
        "/chips/0",
    ],
)
def test_no_other_file_or_method_is_reached(ask, path):
    assert ask(path).status_code == 404


@pytest.mark.parametrize(
    "body",
    [
        [],
        {},
        POINT | {"points": []},
        POINT | {"points": [["nan", 1]]},
        POINT | {"kind": "blob"},
        POINT | {"x": 1},
    ],
)
def test_a_malformed_edit_is_refused(ask, session, body):
    assert ask("/do/add", json=body).status_code == 400
    assert not session.current().labels


def test_it_listens_on_the_loopback_and_names_a_port_that_is_taken(cli, scene, tmp_path):
    with listen(0) as taken:
        host, port = taken.getsockname()
        assert (taken.family, host) == (socket.AF_INET, "127.0.0.1")
        outcome = cli("label", scene, "--labels", tmp_path / "a.gpkg", "--port", port, "--no-browser")
    assert outcome.status == 2 and "another --port" in outcome.err


def test_a_file_that_cannot_be_edited_is_refused_with_a_remedy(cli, scene, chips, tmp_path):
    assert "as a GeoPackage" in cli("label", scene, "--labels", tmp_path / "a.shp", "--no-browser").err
    assert ".csv of path,label" in cli("label", chips, "--labels", tmp_path / "a.gpkg", "--no-browser").err
    assert [file.name for file in tmp_path.iterdir()] == ["scene.tif"]


def test_the_picture_does_not_wait_for_torch():
    code = "import sys, skyshot.labelling.server, skyshot.labelling.opening; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
