"""Runs module.vmfb on IREE's runtime. Each export of the iree backend has a copy of this file."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import platform
import threading
from collections.abc import Iterator, Sequence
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
_WORD = 16  # a GPU moves whole words, so a buffer's length is a multiple of this
_ON_DEVICE = rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT
_ON_HOST = (
    rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE,
    rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING_SCOPED,
)


@contextlib.contextmanager
def _outside_mpi() -> Iterator[None]:
    """Hide an MPI launcher from IREE, which would load MPI for collectives that are never used."""
    names = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MPIEXEC_HOSTNAME"
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _reason(error: Exception) -> str:
    """IREE's messages begin with a place in its source and a status code."""
    return str(error).split("; ", 1)[-1].strip("; \n")


def _open(folder: Path, engine: Any) -> Any:
    machine = platform.machine().lower()
    machine = _ARCHITECTURES.get(machine, machine)
    if engine["architecture"] not in (None, machine):
        raise ImportError(
            f"{folder} was compiled for {engine['architecture']}, but this CPU is {machine}. "
            f'Export it again with target="{machine}".'
        )
    try:
        with _outside_mpi():
            config = rt.Config(device=rt.get_device(engine["driver"]))
    except (RuntimeError, ValueError) as error:
        raise ImportError(
            f"{folder} needs a {engine['driver']} device, and IREE found none ({_reason(error)}). "
            "Install the device's driver, or export again for another target."
        ) from None
    # A buffer that outlives its device crashes the process, at exit too, so devices live for ever.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(config))
    rt._binding.disable_leak_checker()
    return config


class _Module:
    """On a CPU, each concurrent call has a context, and they share the mapped weights.

    On a GPU, where each context would hold its own copy, calls take turns.
    """

    def __init__(self, folder: Path, manifest: Any) -> None:
        engine = manifest["engine"]
        self._config, self._on_cpu = _open(folder, engine), engine["architecture"] is not None
        self._dtypes = [np.dtype(x["dtype"]) for x in manifest["outputs"]]
        self._status: list[tuple[int, ...]] = [(), ()] if manifest["checks"] else []
        self._dtypes += [np.dtype(np.int64)] * len(self._status)
        # The module has no arrays that are always empty.
        self._returned = [i for i, x in enumerate(manifest["outputs"]) if 0 not in x["shape"]]
        self._returned += range(len(manifest["outputs"]), len(self._dtypes))
        self._turn = contextlib.nullcontext() if self._on_cpu else threading.Lock()
        try:
            instance, weights = self._config.vm_instance, rt.ParameterIndex()
            file = np.memmap(folder / "weights.safetensors", mode="r")
            weights.load_from_file_handle(rt.FileHandle.wrap_memory(file), "safetensors")
            provider = weights.create_provider(scope="weights")
            module = rt.VmModule.copy_buffer(instance, (folder / "module.vmfb").read_bytes())
            parameters = rt.create_io_parameters_module(instance, provider)
            self._modules = [parameters, *self._config.default_vm_modules, module]
            self._main, self._idle = module.lookup_function("main"), [self._new_context()]
        except (RuntimeError, ValueError, IndexError) as error:
            remedy = "" if "this CPU lacks" in str(error) else f" It is for IREE {engine['iree']}."
            raise ImportError(f"IREE cannot load {folder}: {_reason(error)}{remedy}") from None

    def _new_context(self) -> Any:
        return rt.VmContext(self._config.vm_instance, self._modules)

    def __call__(self, inputs: Sequence[Any], shapes: Sequence[tuple[int, ...]]) -> list[Any]:
        outputs = list(map(np.empty, [*shapes, *self._status], self._dtypes))
        arguments, results = rt.VmVariantList(len(inputs)), rt.VmVariantList(len(outputs))
        with self._turn:
            try:
                context = self._idle.pop()
            except IndexError:
                context = self._new_context()
            try:
                for x in inputs:
                    if x.size:
                        arguments.push_ref(self._upload(x))
                context.invoke(self._main, arguments, results)
            except RuntimeError as error:
                if "RESOURCE_EXHAUSTED" in str(error):
                    raise MemoryError("there is not enough memory. Use smaller inputs.") from error
                raise
            self._idle.append(context)
            for result, position in enumerate(self._returned):
                self._download(results.get_as_object(result, rt.HalBufferView), outputs[position])
        return outputs

    def _copied(self, source: Any, place: tuple[Any, Any]) -> Any:
        """A buffer that is on the host or on the device. On a CPU, those are the same."""
        if self._on_cpu:
            return source
        device = self._config.device
        target = device.allocator.allocate_buffer(*place, source.byte_length())
        done = device.create_semaphore(0)
        device.queue_copy(source, target, [], [(done, 1)])
        done.wait(1)
        return target

    def _upload(self, x: Any) -> Any:
        size = math.ceil(x.nbytes / _WORD) * _WORD
        buffer = self._config.device.allocator.allocate_buffer(*_ON_HOST, size)
        _mapped(buffer, x)[...] = x
        family = "FLOAT" if x.dtype.kind == "f" else "INT"
        element = getattr(rt.HalElementType, f"{family}_{8 * x.itemsize}")
        return rt.HalBufferView(self._copied(buffer, _ON_DEVICE), x.shape, element)

    def _download(self, view: Any, x: Any) -> None:
        if x.size:
            x[...] = _mapped(self._copied(view.get_buffer(), _ON_HOST), x)


def _mapped(buffer: Any, like: Any) -> Any:
    raw = buffer.map().asarray([like.nbytes], np.dtype(np.uint8))
    return raw.view(like.dtype).reshape(like.shape)


def load(folder: Path, manifest: Any, weights: Sequence[Any]) -> _Module:
    """The function from inputs to outputs. The module finds its weights for itself."""
    return _Module(folder, manifest)
