"""The few calls of NVIDIA's driver that load a cubin and launch it. None waits for the device."""

import ctypes
import functools
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_void_p

from graphkiln.errors import CompileError
from graphkiln.pytorch import compat

LIBRARY = "libcuda.so.1"
_MOST_BLOCKS = 2**31 - 1


@functools.cache
def _driver() -> ctypes.CDLL:
    driver = ctypes.CDLL(LIBRARY)
    driver.cuLaunchKernel.argtypes = (c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_char_p), c_void_p)
    _check(driver, driver.cuInit(0))
    return driver


def _check(driver: ctypes.CDLL, status: int) -> None:
    if status:
        text = c_char_p()
        driver.cuGetErrorString(status, byref(text))
        raise RuntimeError(f"graphkiln: CUDA error {status}: {(text.value or b'unknown').decode()}")


@functools.cache
def _context_of(index: int) -> c_void_p:
    """The one that PyTorch uses. A thread of autograd's may not have made it current yet."""
    driver, device, context = _driver(), c_int(), c_void_p()
    _check(driver, driver.cuDeviceGet(byref(device), index))
    _check(driver, driver.cuDevicePrimaryCtxRetain(byref(context), device))
    return context


class Function:
    """The `kernel` of a cubin, on one device."""

    def __init__(self, cubin: bytes, index: int) -> None:
        self._driver, self._index, self._context = _driver(), index, _context_of(index)
        self._handle, self._popped = c_void_p(), byref(c_void_p())
        driver, module = self._driver, c_void_p()
        _check(driver, driver.cuCtxPushCurrent_v2(self._context))
        try:
            _check(driver, driver.cuModuleLoadData(byref(module), cubin))
            _check(driver, driver.cuModuleGetFunction(byref(self._handle), module, b"kernel"))
        except RuntimeError as error:
            raise CompileError(
                f"cannot load a kernel ({error}); the server's NVRTC may be newer than this machine's driver"
            ) from None
        finally:
            driver.cuCtxPopCurrent_v2(self._popped)

    def launch(self, blocks: int, threads: int, argument: bytes) -> None:
        """On PyTorch's current stream. The driver copies the argument."""
        if blocks > _MOST_BLOCKS:
            raise RuntimeError(f"graphkiln: a kernel needs {blocks} blocks, which is over CUDA's limit")
        driver, stream = self._driver, compat.current_stream(self._index)
        status = driver.cuCtxPushCurrent_v2(self._context)
        if not status:
            status = driver.cuLaunchKernel(
                self._handle, blocks, 1, 1, threads, 1, 1, 0, stream, c_char_p(argument), None
            )
            driver.cuCtxPopCurrent_v2(self._popped)
        if status:
            _check(driver, status)


load = functools.cache(Function)
