"""Runs module.vmfb on IREE's runtime. Each export of the iree backend has a copy of this file.

`jit` uses its names without an underscore too. They are here since exports need them.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import platform
import struct
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

try:
    import iree.runtime as rt
except ImportError as missing:
    raise ImportError(
        f"this export needs IREE's runtime ({missing}). Run `pip install iree-base-runtime`; "
        "manifest.json has the version that it was compiled for."
    ) from None

_ARCHITECTURES = {"x86_64": "x86-64", "amd64": "x86-64", "arm64": "aarch64"}
_keep_for_ever = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))
WORD = 16  # a GPU moves whole words, so a buffer's length is a multiple of this
ON_DEVICE = rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT
ON_HOST = (
    rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE,
    rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING_SCOPED,
)

# Without HOST_CACHED, CUDA gives write-combined memory, which the CPU reads very slowly.
TO_READ = ON_HOST[0] | rt.MemoryType.HOST_CACHED, ON_HOST[1]
# Exports in one process share their devices, which are here by driver and process.
_DEVICES: dict[tuple[str, int], tuple[Any, Access]] = vars(rt).setdefault("_slope_devices_1", {})


def _forwarding_library(name: str, needed: str) -> bytes:
    """A 64-bit ELF library for this machine, which has no code and only depends on another."""
    with open("/proc/self/exe", "rb") as python:
        native = python.read(64)
    names = f"\0{name}\0{needed}\0".encode()
    # It has a header, three segments' headers, a dynamic section, a null symbol, and the names.
    dynamic = 64 + 3 * 56
    symbols = dynamic + 7 * 16
    strings = symbols + 24
    size = strings + len(names)
    entries = (  # DT_SONAME, DT_NEEDED, DT_STRTAB, DT_STRSZ, DT_SYMTAB, DT_SYMENT and DT_NULL
        *(14, 1, 1, len(name) + 2, 5, strings, 10, len(names), 6, symbols, 11, 24, 0, 0),
    )

    def segment(kind: int, start: int, length: int, alignment: int) -> bytes:
        return struct.pack("=2I6Q", kind, 6, start, start, start, length, length, alignment)

    return b"".join(
        [
            native[:16] + struct.pack("=H", 3) + native[18:24],  # a shared object
            struct.pack("=3Q", 0, 64, 0) + native[48:52] + struct.pack("=6H", 64, 56, 3, 0, 0, 0),
            segment(1, 0, size, 1 << 16),  # PT_LOAD
            segment(2, dynamic, symbols - dynamic, 8),  # PT_DYNAMIC
            segment(0x6474E551, 0, 0, 16),  # PT_GNU_STACK, or the stack would become executable
            struct.pack("=14Q", *entries) + bytes(24) + names,
        ]
    )


@functools.cache
def cuda_driver() -> Any:
    """NVIDIA's driver, loaded so that IREE finds it. Raises OSError if it is not installed.

    IREE asks for libcuda.so, a link that containers often lack. The system's loader answers with a
    library of that name that is already loaded, and finds symbols in what that one depends on.
    """
    if sys.platform == "win32":
        return ctypes.CDLL("nvcuda.dll")
    driver = ctypes.CDLL("libcuda.so.1")
    with tempfile.NamedTemporaryFile(prefix="slope-libcuda-", buffering=0) as file:
        file.write(_forwarding_library("libcuda.so", "libcuda.so.1"))
        ctypes.CDLL(file.name)
    return driver


class Access:
    """Lets a thread use a device, or free what is on it, within a `with` block.

    CUDA acts on the calling thread's current context, which IREE sets only when it opens a device.
    The thread gets its former context back, since another library may rely on it.
    """

    def __init__(self, driver: str) -> None:
        self._cuda = cuda_driver() if driver == "cuda" else None
        self._context, self._popped = ctypes.c_void_p(), ctypes.pointer(ctypes.c_void_p())
        # A finaliser may run when this module's names are gone.
        self._process, self._getpid, self._keep = os.getpid(), os.getpid, _keep_for_ever

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        """IREE opens the device in this block."""
        if self._cuda is None:
            yield
            return
        former = ctypes.c_void_p()
        self._cuda.cuCtxGetCurrent(ctypes.byref(former))
        try:
            yield
            self._cuda.cuCtxGetCurrent(ctypes.byref(self._context))
        finally:
            self._cuda.cuCtxSetCurrent(former)

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child, which lacks the threads that serve the device."""
        return self._getpid() != self._process

    def __enter__(self) -> None:
        if self._cuda and (status := self._cuda.cuCtxPushCurrent_v2(self._context)):
            raise RuntimeError(f"NVIDIA's driver refused the device's context (CUresult {status})")

    def __exit__(self, *exception: object) -> None:
        if self._cuda:
            self._cuda.cuCtxPopCurrent_v2(self._popped)

    def free(self, owned: Any) -> None:
        """Clear a list or a dict that has the last references to some of IREE's objects."""
        if self.inherited:
            self._keep(owned.copy())
        else:
            with self:
                owned.clear()


def new_stop() -> Any:
    """A flag for loops to read, which is not set."""
    flag = rt.VmBuffer(1)
    ctypes.c_uint8.from_buffer(flag).value = 0
    return flag


def give_stop(context: Any, module: Any, flag: Any) -> None:
    """Make the loops of a loaded module read a flag."""
    arguments = rt.VmVariantList(2)
    arguments.push_ref(flag.ref)
    arguments.push_int(ctypes.addressof(ctypes.c_uint8.from_buffer(flag)))
    context.invoke(module.lookup_function("set_stop"), arguments, rt.VmVariantList(0))


@contextlib.contextmanager
def outside_mpi() -> Iterator[None]:
    """Hide an MPI launcher from IREE, which would load MPI for collectives that are never used."""
    names = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MPIEXEC_HOSTNAME"
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def reason(error: Exception) -> str:
    """IREE's messages begin with a place in its source and a status code."""
    return str(error).split("; ", 1)[-1].strip("; \n")


def _open(folder: Path, engine: Any) -> tuple[Any, Access]:
    machine = platform.machine().lower()
    machine = _ARCHITECTURES.get(machine, machine)
    if engine["architecture"] not in (None, machine):
        raise ImportError(
            f"{folder} was compiled for {engine['architecture']}, but this CPU is {machine}. "
            f'Export it again with target="{machine}".'
        )
    name = engine["driver"]
    if (name, os.getpid()) in _DEVICES:
        return _DEVICES[name, os.getpid()]
    try:
        access = Access(name)
        with outside_mpi(), access.opening():
            # The driver that IREE has cached may be that of the process that forked this one.
            driver = rt._binding.create_hal_driver(name)
            config = rt.Config(device=driver.create_default_device())
    except (OSError, RuntimeError, ValueError) as error:
        raise ImportError(
            f"{folder} needs a {name} device, and IREE found none ({reason(error)}). "
            "Install the device's driver, or export again for another target."
        ) from None
    # A buffer that outlives its device crashes the process, at exit too, so devices live for ever.
    _keep_for_ever((driver, config))
    rt._binding.disable_leak_checker()
    return _DEVICES.setdefault((name, os.getpid()), (config, access))


class _Module:
    """On a CPU, each concurrent call has a context, and they share the mapped weights.

    On a GPU, where each context would hold its own copy, calls take turns.

    A call is `upload`, `invoke` and `download`, within `access`. A caller that makes those itself
    can pass one call's results to the next without their leaving the device.
    """

    def __init__(self, folder: Path, manifest: Any, bytecode: bytes, file: Any) -> None:
        engine = manifest["engine"]
        self._config, self.access = _open(folder, engine)
        self.on_cpu = engine["architecture"] is not None
        self._dtypes = [np.dtype(x["dtype"]) for x in manifest["outputs"]]
        self._status: list[tuple[int, ...]] = [(), ()] if manifest["checks"] else []
        self._dtypes += [np.dtype(np.int64)] * len(self._status)
        # The module has no arrays that are always empty.
        self._returned = [i for i, x in enumerate(manifest["outputs"]) if 0 not in x["shape"]]
        self._returned += range(len(manifest["outputs"]), len(self._dtypes))
        self._turn = contextlib.nullcontext() if self.on_cpu else threading.Lock()
        try:
            instance, weights = self._config.vm_instance, rt.ParameterIndex()
            weights.load_from_file_handle(rt.FileHandle.wrap_memory(file), "safetensors")
            provider = weights.create_provider(scope="weights")
            module = rt.VmModule.copy_buffer(instance, bytecode)
            parameters = rt.create_io_parameters_module(instance, provider)
            self._modules = [parameters, *self._config.default_vm_modules, module]
            with self.access:
                self._main, self._idle = module.lookup_function("main"), [self._new_context()]
        except (RuntimeError, ValueError, IndexError) as error:
            remedy = "" if "this CPU lacks" in str(error) else f" It is for IREE {engine['iree']}."
            raise ImportError(f"IREE cannot load {folder}: {reason(error)}{remedy}") from None

    def __del__(self) -> None:
        if hasattr(self, "access"):
            self.access.free(self.__dict__)

    def _new_context(self) -> Any:
        return rt.VmContext(self._config.vm_instance, self._modules)

    def __call__(
        self, inputs: Sequence[Any], shapes: Sequence[tuple[int, ...]], stop: Any = None
    ) -> list[Any]:
        outputs = list(map(np.empty, [*shapes, *self._status], self._dtypes))
        with self._turn, self.access:
            try:
                self._fill(outputs, self.invoke([self.upload(x) for x in inputs if x.size], stop))
            except RuntimeError as error:
                if "RESOURCE_EXHAUSTED" in str(error):
                    raise MemoryError("there is not enough memory. Use smaller inputs.") from error
                raise
        return outputs

    def _fill(self, outputs: Sequence[Any], views: Sequence[Any]) -> None:
        for position, view in zip(self._returned, views, strict=True):
            self.download(view, outputs[position])

    def invoke(self, views: Sequence[Any], stop: Any = None) -> list[Any]:
        """The module's results, which are on the device, once it has finished."""
        count = len(self._returned)
        arguments, results = rt.VmVariantList(len(views)), rt.VmVariantList(count)
        for view in views:
            arguments.push_ref(view)
        try:
            context = self._idle.pop()
        except IndexError:
            context = self._new_context()
        if stop is not None:
            give_stop(context, self._modules[-1], stop)
        context.invoke(self._main, arguments, results)
        self._idle.append(context)
        return [results.get_as_object(i, rt.HalBufferView) for i in range(count)]

    def _copied(self, source: Any, place: tuple[Any, Any]) -> Any:
        """A buffer that is on the host or on the device. On a CPU, those are the same."""
        if self.on_cpu:
            return source
        device = self._config.device
        copy(
            device, source, target := device.allocator.allocate_buffer(*place, source.byte_length())
        )
        return target

    def upload(self, x: Any) -> Any:
        """An array as an argument of `invoke`."""
        size = math.ceil(x.nbytes / WORD) * WORD
        buffer = self._config.device.allocator.allocate_buffer(*ON_HOST, size)
        _mapped(buffer, x)[...] = x
        family = "FLOAT" if x.dtype.kind == "f" else "INT"
        element = getattr(rt.HalElementType, f"{family}_{8 * x.itemsize}")
        return rt.HalBufferView(self._copied(buffer, ON_DEVICE), x.shape, element)

    def download(self, view: Any, x: Any) -> None:
        """Copy a result of `invoke` into an array."""
        if x.size:
            x[...] = _mapped(self._copied(view.get_buffer(), TO_READ), x)


def copy(device: Any, source: Any, target: Any) -> None:
    """Copy one buffer to another, and wait until that is done."""
    done = device.create_semaphore(0)
    device.queue_copy(source, target, [], [(done, 1)])
    done.wait(1)


def _mapped(buffer: Any, like: Any) -> Any:
    raw = buffer.map().asarray([like.nbytes], np.dtype(np.uint8))
    return raw.view(like.dtype).reshape(like.shape)


class _Engine:
    """The function from inputs to outputs. A forked child loads the module for itself."""

    def __init__(self, load_module: Callable[[], _Module]) -> None:
        self._load_module, self.module = load_module, load_module()

    new_stop = staticmethod(new_stop)

    def __call__(
        self, inputs: Sequence[Any], shapes: Sequence[tuple[int, ...]], stop: Any = None
    ) -> list[Any]:
        if self.module.access.inherited:
            if not self.module.on_cpu:
                raise RuntimeError(
                    "this export was imported before the process was forked, and a GPU's driver "
                    "does not survive a fork. Start the process with multiprocessing's 'spawn'."
                )
            self.module = self._load_module()
        return self.module(inputs, shapes, stop)


def load(folder: Path, manifest: Any, weights: Sequence[Any]) -> _Engine:
    """The function from inputs to outputs. The module finds its weights for itself."""
    # By the time of a fork, the folder may hold another export.
    bytecode = (folder / "module.vmfb").read_bytes()
    file = np.memmap(folder / "weights.safetensors", mode="r")
    return _Engine(functools.partial(_Module, folder, manifest, bytecode, file))
