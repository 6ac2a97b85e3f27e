"""Moving a value to a device, eagerly and while a Program is being traced."""

from __future__ import annotations

from functools import cache
from typing import Any

from slope._backends import devices
from slope._base import dtypes, hosts, placement
from slope._base.dispatch import Flags, Params, Primitive, Tangents, Values, state
from slope._base.values import CPU, Buffer, TensorSpec, Value
from slope._program.staging import Staging
from slope.errors import DeviceError, DTypeError


class Transfer(Primitive):
    """Returns its operand on `device`. A Program runs on one device, so there it does nothing."""

    def infer(self, x: Value, *, device: str | None) -> Any:
        return x.spec

    def destination(self, args: Values, params: Params) -> Any:
        return params["device"]

    def run(self, args: Values, params: Params) -> Any:
        (x,) = args
        if x.device in (None, CPU):
            return x
        return Buffer(x.shape, x.dtype, hosts.get().to_array(x))  # frees the device's memory

    def jvp(self, args: Values, tangents: Tangents, params: Params) -> tuple[Any, Any]:
        return self.bind(args, params), tangents[0] and self(tangents[0], **params)

    def vjp(self, args: Values, wanted: Flags, params: Params) -> tuple[Any, Any]:
        home = args[0].device
        return self.bind(args, params), lambda ct: [self(ct, device=home)]

    def batch(self, args: Values, batched: Flags, params: Params) -> Any:
        return self.bind(args, params)

    def simplify(self, args: Values, params: Params) -> Any:
        return args[0]


transfer = Transfer("transfer")


@cache
def anchor(device: str) -> Value:
    """An empty array on a device. A Program that captures it runs there."""
    empty = hosts.get().from_bytes(TensorSpec((0,), dtypes.float32), lambda memory: None)
    return placement.tagged(empty, device)


def traced_device() -> str | None:
    """The device, other than the CPU, that the Program being traced is known to run on."""
    for trace in state.traces:
        if isinstance(trace, Staging) and trace.device is not None:
            return trace.device
    return None


def device_of(value: Value) -> str:
    """The device that users are told a value is on."""
    return value.device or traced_device() or CPU


def moved(op: str, value: Value, device: object) -> Value:
    """`value` on a device that a user named, or as it is for None."""
    if device is None:
        return value
    name = CPU if device == CPU else devices.canonical(op, device)
    if name == value.device:
        return value
    if name != CPU and value.dtype not in devices.describe(op, name)[1].dtypes and value.shape:
        raise DTypeError(
            f"{op}: the device {name!r} has no {value.dtype}, and Slope never narrows a dtype "
            "for you. Cast the tensor first, or keep it on the CPU."
        )
    if isinstance(value, Buffer) or (value.trace is None and state.staging is None):
        return placement.tagged(transfer.run([value], {}), name)
    if not isinstance(state.staging, Staging):
        return transfer(value, device=name)
    running = traced_device()
    if running not in (None, name):
        raise DeviceError(
            f"{op}: a traced function runs on one device, here {running!r}, so it cannot put a "
            f"tensor on {name!r}. Move the tensor before or after the call."
        )
    if name != CPU:
        state.staging.atom(anchor(name))
    return value


def unplaced(value: Value) -> Value:
    """A constant on the CPU as one that goes to the device of whatever it is used with."""
    on_cpu = isinstance(value, Buffer) and value.device == CPU
    return placement.tagged(value, None) if on_cpu else value


def created(op: str, value: Value, device: object) -> Value:
    """A creation op's result: on `device`, or by default on the CPU, or in a trace on its own."""
    # In the body of an eager loop or branch, `x.device` is the CPU for want of knowing better.
    unknown = device == CPU and state.staging is not None and value.device is None
    if device is not None and not (unknown and traced_device() is None):
        return moved(op, value, device)
    if value.device is None and value.trace is None and state.staging is None:
        return placement.tagged(value, CPU)
    return value
