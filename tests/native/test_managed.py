"""memcheck is not shown an attachment to the host where that means nothing."""

import pytest

GLOBAL, HOST, SINGLE = 1, 2, 4
ON = {"GPUGATE_ATTACH_GLOBALLY": "1"}


@pytest.mark.parametrize(
    ("switches", "asked", "given"),
    [
        (ON, HOST, GLOBAL),
        (ON, SINGLE, SINGLE),
        (ON | {"FAKEGPU_DEVICES": "2", "FAKEGPU_CONCURRENT": "1"}, HOST, HOST),
        ({}, HOST, HOST),
    ],
)
def test_the_attachment_changes_only_where_every_gpu_may_use_the_memory_anyway(bench, switches, asked, given):
    program = f"""
        touch()
        address = make("cuMemAllocManaged", 64, {asked})
        print(make("fakegpuAttachment"))
        call("cuStreamAttachMemAsync", 0, address, 0, {asked})
        print(make("fakegpuAttachment"))
    """
    assert bench.python(program, **switches).stdout.split() == [str(given)] * 2
