import numpy as np
import pytest

from decoder.buffer import Buffer, LockError, Memory
from decoder.variants import open_decoder
from suites import malformed


class Tensor:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda array: array, memoryview, Tensor], ids=["numpy", "memoryview", "dlpack"])
def test_sharing_makes_no_copy(wrap):
    array = np.arange(6, dtype="<u2").reshape(2, 3)
    with Buffer(wrap(array)).lock() as view:
        assert (view.address, len(view), view.memory) == (array.ctypes.data, 12, Memory.HOST)
        array[0, 1] = 0x0708
        assert view[2:4].data() == b"\x08\x07"


def test_only_a_writer_writes_and_only_to_writable_memory():
    owner = bytearray(b"abc")
    with Buffer(owner).lock(write=True) as view:
        view[1:].data()[:] = b"XY"
    assert owner == b"aXY"
    with Buffer(owner).lock() as view:
        assert view.data().readonly
    with pytest.raises(LockError, match="read-only"), Buffer(b"abc").lock(write=True):
        pass


@pytest.mark.parametrize("use", [lambda view: view.address, lambda view: view.data(), lambda view: view[:1]])
def test_a_view_used_after_unlock_raises_even_under_a_later_lock(use):
    buffer = Buffer.allocate(8)
    with buffer.lock() as view:
        part, data = view[2:], view.data()
    with buffer.lock():
        for stale in (view, part):
            with pytest.raises(LockError, match="unlocked"):
                use(stale)
        with pytest.raises(ValueError, match="released"):
            data[0]


def test_many_readers_or_one_writer():
    buffer = Buffer.allocate(8)
    with buffer.lock(), buffer.lock(), pytest.raises(LockError), buffer.lock(write=True):
        pass
    with buffer.lock(write=True), pytest.raises(LockError), buffer.lock():
        pass
    with buffer.lock(), pytest.raises(LockError):
        buffer.close()
    buffer.close()
    with pytest.raises(LockError, match="closed"), buffer.lock():
        pass


def test_strided_memory_is_refused():
    with pytest.raises(ValueError, match="contiguous"), Buffer(np.arange(8)[::2]).lock():
        pass


@pytest.fixture
def host(host_build, monkeypatch):
    monkeypatch.setenv("GPUGATE_BUILD", str(host_build))
    with open_decoder("host") as decoder:
        yield decoder


def test_the_owner_is_held_only_for_the_length_of_a_run(host):
    owner = bytearray(malformed.GOOD)
    buffer = Buffer(owner)
    with pytest.raises(BufferError):
        host.stream(buffer, lambda _: owner.extend(b"moved"))
    owner.extend(malformed.GOOD)
    assert host.decode(buffer) == b"hellohello"
    owner.clear()


def test_the_owner_is_free_while_a_refusal_is_handled(host):
    owner = bytearray(malformed.GOOD[:-4])
    with pytest.raises(ValueError, match="cut short") as refusal:
        host.decode(owner)
    owner.extend(bytes(4))
    assert refusal.value.offset == 16
    assert host.decode(owner) == b"hello"


def test_a_source_that_overlaps_the_target_is_refused(host):
    owner = bytearray(malformed.GOOD)
    with pytest.raises(ValueError, match="overlap"):
        host.decode_into(owner, memoryview(owner)[10:])
    assert owner == malformed.GOOD


@pytest.mark.gpu
@pytest.mark.parametrize("wrap", [lambda array: array, Tensor], ids=["cupy", "dlpack"])
def test_sharing_device_memory(wrap):
    cupy = pytest.importorskip("cupy")
    if not cupy.cuda.is_available():
        pytest.skip("there is no GPU")
    array = cupy.empty((2, 3), cupy.uint16)
    with Buffer(wrap(array)).lock(write=True) as view:
        assert (view.address, len(view), view.memory) == (array.data.ptr, 12, Memory.DEVICE)
        with pytest.raises(TypeError, match="device memory"):
            view.data()
    with pytest.raises(ValueError, match="contiguous"), Buffer(wrap(array[:, ::2])).lock():
        pass
