"""The halide backend on a CUDA device."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import slope
from slope import primitives as p
from slope.backend import (
    Backend,
    Device,
    Emitted,
    Executable,
    Options,
    Params,
    Primitive,
    Program,
    Values,
    halves_in_float32,
    without_empty_arrays,
)
from slope.errors import DeviceError
from slope_halide._cuda import forks
from slope_halide._cuda.plan import POLICY, listing, sources_of
from slope_halide._lowering import has_kernel, suits_kernel, worked_round
from slope_loops.partition import partition
from slope_loops.rewrites.products import thin_products
from slope_loops.rewrites.reductions import in_stages, wide_running_sums

CUDA = "host-cuda-cuda_capability_61"  # the driver compiles this PTX for any later GPU


def _driver() -> ctypes.CDLL:
    """Halide would load libcuda.so, which containers often lack. First it tries global symbols."""
    try:
        name = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
        return ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    except OSError:
        raise DeviceError("NVIDIA's driver is not installed") from None


def devices() -> list[Device]:
    """The first CUDA device. Halide's runtime serves one device in a process."""
    driver = _driver()
    forks.refuse()
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    if status := (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
    ):
        raise DeviceError(f"NVIDIA's driver found no device (CUresult {status})")
    dtypes = [x for x in vars(slope).values() if isinstance(x, slope.DType) and x.kind != "c"]
    return [Device(name.value.decode(errors="replace"), frozenset(dtypes))]


def _roundings(primitive: Primitive, args: Values, params: Params) -> Any:
    """In Halide's PTX, `floor` and `ceil` take a subnormal for zero. `round` does not."""
    if primitive not in (p.floor, p.ceil) or args[0].dtype is not slope.float32:
        return None
    if primitive is p.ceil:
        return -p.floor(-args[0])
    nearest = p.round_even(args[0])
    return p.select(args[0] < nearest, nearest - 1, nearest)


_REWRITES: tuple[Callable[[Primitive, Values, Params], Any], ...] = (
    *(without_empty_arrays, halves_in_float32, _roundings),
    *(partial(rule, policy=POLICY) for rule in (thin_products, in_stages, wide_running_sums)),
)


class CudaBackend(Backend):
    """Compiles the fused kernels with GPU schedules. Tests give it another of Halide's targets."""

    name = "halide"
    protocol = 1

    def __init__(self, target: str = CUDA) -> None:
        self._target = target

    def supports(self, primitive: Primitive) -> bool:
        """Routines run on the host, so a sort is core's network."""
        return has_kernel(primitive)

    def supports_operands(self, primitive: Primitive, args: Values, params: Params) -> bool:
        """As on the CPU."""
        return suits_kernel(primitive, args, params)

    def rewrite(self, primitive: Primitive, args: Values, params: Params) -> Any:
        """A user's lowering is scheduled for the CPU, so the decomposition takes its place."""
        if self.name in primitive.lowerings:
            if primitive.decompose is None:
                raise DeviceError(
                    f"{primitive}: its halide lowering runs only on the CPU. Give it a "
                    "decomposition."
                )
            return primitive.decompose(*args, **params)
        rules = worked_round, *(_REWRITES if has_kernel(primitive) else ())
        results = (rule(primitive, args, params) for rule in rules)
        return next((result for result in results if result is not None), None)

    def emit(self, program: Program, options: Options) -> Emitted:
        """Partition and schedule. Donated arrays are released, and not written to."""
        sources = sources_of(fused := partition(program, POLICY))

        def load() -> Executable:
            from slope_halide._cuda import executable

            if self._target == CUDA:
                _driver()
            os.environ.setdefault("HL_GPU_DEVICE", "0")  # or Halide would choose among several
            return executable.Executable(fused, sources, self._target)

        return Emitted(listing(fused, sources), load)
