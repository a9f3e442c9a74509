import pytest

from tests.faults.scene import Scene
from tests.support.docker_engine import docker_engine  # noqa: F401
from tests.support.docker_images import small_image  # noqa: F401
from tests.support.project import Project


@pytest.fixture(scope="session")
def green(tmp_path_factory, standin_env):
    """The result folder of an undisturbed run."""
    scene = Scene(Project(tmp_path_factory.mktemp("green") / "project"), standin_env)
    judged = scene.project.run()
    assert judged.code == 0 and scene.is_green(), judged
    return scene.results


@pytest.fixture
def scene(project, standin_env, green):
    scene = Scene(project, standin_env).after(green)
    yield scene
    if scene.process:
        scene.process.kill()
        scene.process.communicate()
