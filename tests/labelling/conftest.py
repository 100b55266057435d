import pytest
from painted_scene import write_scene

from skyshot.labelling.scene_session import SceneSession


@pytest.fixture
def scene(tmp_path):
    return write_scene(tmp_path / "scene.tif")


@pytest.fixture
def open_scene(scene, tmp_path, mini):
    """Opens sessions on a label file in the test's folder, and closes them afterwards."""
    sessions = []

    def opened(name="labels.gpkg", classes="forest,river,beach", on=scene, **options):
        sessions.append(SceneSession(on, str(tmp_path / name), classes, mini, **options))
        return sessions[-1]

    yield opened
    for session in sessions:
        session.close()
