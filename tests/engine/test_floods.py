"""However many reports a tool prints, there is a verdict."""

import signal
import time

from tests.engine.little_suites import CHECKED, SUITE, launching, stored, suite, suppressing
from tests.logs.samples import UNWRITTEN, marked

MEMCHECK = f"{SUITE}/memcheck"
SANITIZED = "'FAKEGPU_SESSION' in os.environ"  # and not while fingerprints are taken, which nothing would stop


def test_suppressed_findings_use_up_no_limit_and_little_of_their_log_is_kept(gpu_project):
    flood = "def test_flood(): [fakegpu.launch('oob_read') for _ in range(15000)]\n"
    gate = suppressing(suite(gpu_project, flood), "oob_read").run()[MEMCHECK]
    assert (gate["verdict"], gate["suppressed"][0]["count"]) == ("passed", 15000)
    [log] = (gpu_project.root / "gate-results/gates" / MEMCHECK).glob("*/logs/*")
    assert log.stat().st_size < 4.1 * 2**20
    assert "ERROR SUMMARY: 15000 errors" in log.read_text()


def test_a_flood_of_one_fault_is_stopped_and_the_other_tests_go_on(gpu_project):
    flood = f"def test_flood():\n  fakegpu.launch('a')\n  while {SANITIZED}:\n"
    flood += "    fakegpu.launch('oob_write'); time.sleep(.001)\n"
    gate = suite(gpu_project, flood + launching("oob_read")).run()[MEMCHECK]
    assert sorted(finding["kernel"] for finding in gate["findings"]) == ["oob_read", "oob_write"]
    assert "stopped because one fault" in gate["notes"][0]
    assert suppressing(gpu_project, "oob_*").status()[MEMCHECK]["verdict"] == "incomplete"


def test_a_flood_that_names_no_kernel_is_stopped_too(gpu_project):
    flood = f"""
def test_flood():
    fakegpu.launch('a')
    if {SANITIZED}:
        open(os.environ['FAKEGPU_SESSION'] + '/oob_read', 'w').write({marked(UNWRITTEN)!r})
        while True: fakegpu.launch('oob_read'); time.sleep(.001)
"""
    gate = suite(gpu_project, flood).run()[MEMCHECK]
    assert [(each["kind"], each["kernel"]) for each in gate["findings"]] == [("uninitialized-read", None)]
    assert "stopped because one fault" in gate["notes"][0]


def test_an_interrupted_gate_keeps_what_it_had_checked(gpu_project):
    waits = f"def test_waits(): fakegpu.touch(); ({CHECKED}) and (open('waiting', 'w'), time.sleep(99))\n"
    process = suite(gpu_project, launching("a") + waits).start("run")
    while not (gpu_project.root / "waiting").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    process.communicate()
    gate = gpu_project.status()[MEMCHECK]
    assert (gate["verdict"], gate["cause"], gate["counts"]["ran"]) == ("incomplete", "interrupted", 1)
    assert "test_waits" in gate["detail"] and len(stored(gpu_project, "memcheck")["processes"]) == 1
