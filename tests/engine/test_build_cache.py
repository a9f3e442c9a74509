"""A stale binary is a false pass, so each test asks whether the build really ran."""

import os
import shutil

import pytest

from tests.support.project import Project
from tests.support.tools import require

CONFIG = """
[variant.v]
build = {build}
{settings}
[suite.s]
command = ["{{build}}/app"]
device = false
"""
COMPILE = '["cc", "-MMD", "-o", "{build}/app", "src/main.c"]'
IN_SRC = '["sh", "-c", "cd src && cc -MMD -o \\"$0/app\\" main.c", "{build}"]'


def c_project(project, build=COMPILE, settings=""):
    project.write("src/main.c", '#include "../status.h"\nint main(void) { return STATUS; }\n')
    project.write("status.h", "#define STATUS 0\n")
    project.config(CONFIG.format(build=build, settings=settings))
    return project


def built(project, **env):
    gate = project.run(**env)["v/build"]
    assert gate["verdict"] == "passed", gate
    return "hit" if gate["cached"] else " ".join(gate["notes"])


def second_checkout(project):
    other = Project(project.root.with_name("second"))
    shutil.copytree(project.root, other.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".gpugate", "gate-*"))
    return other


def test_location_times_and_the_order_of_keys_change_nothing(project):
    assert "first build" in built(c_project(project, settings='env = { A = "1", B = "2" }'))
    other = c_project(second_checkout(project), settings='env = { B = "2", A = "1" }')
    os.utime(other.root / "status.h", (1, 1))
    assert built(other) == "hit"
    assert other.run().code == 0


def test_a_miss_says_what_differed_and_tests_are_never_cached(project):
    built(c_project(project))
    project.write("status.h", "#define STATUS 1\n")
    judged = project.run()
    assert "status.h" in judged["v/build"]["notes"][0]
    assert judged.verdicts["v/s/tests"] == "failed"
    assert "`command`" in built(c_project(project, '["cc", "-o", "{build}/app", "-MMD", "src/main.c"]'))
    assert "the variable A" in built(c_project(project, settings='env = { A = "1" }'))
    assert "`toolchain`" in built(project, CFLAGS="-O1")
    judged = c_project(project).run()
    assert (judged["v/build"]["cached"], judged["v/s/tests"]["cached"], judged.code) == (True, False, 0)


def test_inputs_narrow_the_key(project):
    built(c_project(project, settings='inputs = ["src/**/*.c", "*.h"]'))
    project.write("README", "words")
    assert built(project) == "hit"


@pytest.mark.parametrize(
    ("build", "settings", "why"),
    [
        (COMPILE, 'inputs = ["src"]', "not among its inputs: status.h"),
        (COMPILE, 'inputs = ["src", "*.{h,cuh}"]', "match no file: *.{h,cuh}"),
        (IN_SRC, 'inputs = ["src"]', "not among its inputs: status.h"),
        ('["sh", "-c", "cc -o lib.o src/main.c && cp lib.o \\"$GPUGATE_BUILD/app\\""]', "", "outside the build folder"),
    ],
)
def test_a_build_that_its_key_does_not_describe_is_not_stored(project, build, settings, why):
    c_project(project, build, settings).write(".gitignore", "*.o\n")
    project.commit()
    assert why in built(project)
    assert built(project) != "hit"


def test_an_ignored_header_keeps_a_build_out_of_the_cache(project):
    c_project(project).write(".gitignore", "status.h\n")
    project.commit()
    assert "status.h" in built(project)


def test_a_header_behind_a_linked_folder_is_no_input(project):
    c_project(project, settings='inputs = ["src"]').write("src/main.c", '#include "api/a#.h"\nint main(void) {}\n')
    project.write("include/a#.h", "")
    (project.root / "src/api").symlink_to("../include")
    assert "not among its inputs: include/a#.h" in built(project)


def test_ninjas_relative_paths_are_read(project):
    require("ninja")
    c_project(project, '["ninja", "-C", "{build}", "-f", "{root}/src/build.ninja"]', 'inputs = ["src"]')
    rule = "rule cc\n command = cc -MMD -MF app.d -o app $in\n depfile = app.d\n deps = gcc\n"
    project.write("src/build.ninja", f"{rule}build app: cc ../../../src/main.c\n")
    assert "not among its inputs: status.h" in built(project)


def test_an_edit_before_the_builds_turn_is_not_stored_under_the_old_key(project):
    # Asking the interpreter for its release comes after the files are hashed, and before the build.
    project.write("python", "#!/bin/sh\necho '#define STATUS 0' > status.h\n").chmod(0o755)
    c_project(project, settings='python = "./python"\nenv = { P = "{python}" }').write("status.h", "#error broken\n")
    assert "changed after the run began: status.h" in built(project)


def test_links_out_of_the_build_folder_come_back(project):
    links = '["sh", "-c", "ln -s /bin/true \\"$0/app\\" && ln -s ../../../src \\"$0/data\\"", "{build}"]'
    built(c_project(project, links))
    assert built(project) == "hit"
    assert (project.root / ".gpugate/build/v/data/main.c").exists()


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_cmakes_dependency_records_are_read(project, generator):
    require("cmake", "ninja" if generator == "Ninja" else "make")
    c_project(project).write("CMakeLists.txt", "project(p C)\nadd_executable(app src/main.c)\n")
    config = CONFIG.replace("build = {build}", "cmake = {{}}")
    project.config(config.format(settings='inputs = ["src", "CMakeLists.txt"]'))
    assert "not among its inputs: status.h" in built(project, CMAKE_GENERATOR=generator)
    project.config(config.format(settings=""))
    built(project, CMAKE_GENERATOR=generator)
    assert built(project, CMAKE_GENERATOR=generator) == "hit"
    assert built(second_checkout(project), CMAKE_GENERATOR=generator) != "hit"


def test_a_build_that_points_at_its_own_folder_is_not_shared_with_another_checkout(project):
    built(c_project(project, COMPILE.replace('"-MMD"', '"-Wl,-rpath,{build}"')))
    assert built(project) == "hit"
    assert built(second_checkout(project)) != "hit"


def test_a_hit_replaces_a_tampered_build_folder_and_a_damaged_entry_is_a_miss(project):
    built(c_project(project))
    (project.root / ".gpugate/build/v/app").write_text("#!/bin/sh\nexit 1")
    assert project.run().code == 0
    [entry] = (project.root.parent / "cache").iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"ELF", b"elf"))
    assert built(project) != "hit"
    assert built(project) == "hit"


def test_the_cache_is_bounded_and_safe_for_jobs_side_by_side(project):
    big = '["sh", "-c", "cc -o \\"$0/app\\" src/main.c && head -c 700000 /dev/urandom > \\"$0/data\\"", "{build}"]'
    other = second_checkout(c_project(project, big))
    jobs = [each.start("run", GPUGATE_CACHE_MB="1") for each in (project, other)]
    assert [(job.communicate(), job.returncode)[1] for job in jobs] == [0, 0]
    project.write("README", "words")
    built(project, GPUGATE_CACHE_MB="1")
    assert len(list((project.root.parent / "cache").iterdir())) == 1
    assert "larger than GPUGATE_CACHE_MB" in built(other, GPUGATE_CACHE_MB="0", CFLAGS="-O1")
    assert built(project) == "hit"


def test_a_failed_build_fails_its_gate_and_leaves_its_suites_unrun(project):
    c_project(project).write("status.h", "#error broken\n")
    judged = project.run()
    assert judged.verdicts == {"v/build": "failed", "v/s/tests": "did-not-run build-failed"}
    assert "broken" in judged["v/build"]["output"]
