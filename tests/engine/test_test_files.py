"""Which of a project's files count as a test's own."""

import pytest

from gpugate.project.test_files import TestFiles

FILES = ("py/run.py", "src/scan.cu", "tests/conftest.py", "tests/test_a.py", "tests/test_scan.cu")


@pytest.mark.parametrize(
    ("test", "command", "expected"),
    [
        ("test_a.py::test_one", ["python"], ["tests/conftest.py", "tests/test_a.py"]),
        ("script", ["python", "py/run.py"], ["py/run.py"]),
        ("script", ["python", "run.py"], ["py/run.py"]),
        ("script", ["python", "../../py/run.py"], ["py/run.py"]),
        ("script", ["python", "other/run.py", "scan"], []),
        ("program", [".gpugate/build/v/test_scan"], ["tests/test_scan.cu"]),
        ("program::Scan.Elsewhere", [".gpugate/build/v/test_scan"], []),
    ],
)
def test_a_test_has_the_files_that_its_id_or_its_command_names(tmp_path, test, command, expected):
    assert TestFiles(tmp_path, FILES).of(test, command) == expected
