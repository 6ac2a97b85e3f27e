"""The processor, from whose list of features both Halide's target and the schedules' facts follow.

The list is LLVM's, which says what the CPU and the system really allow. Halide's own target `host`
infers AVX-512 from an AMD model's number, and AVX2 without asking the system, so it emits illegal
instructions in a virtual machine that masks them. It also turns on SVE without a vector length.
"""

from __future__ import annotations

import functools
import platform
import sys
from typing import NamedTuple

from slope_numpy import usable_threads

SYSTEMS = {"linux": "linux", "darwin": "osx"}  # Halide's name by Python's
ARCHITECTURES = {"x86_64": "x86-64", "aarch64": "arm-64"}

# Each of Halide's features, with the one that it builds on and LLVM's features that it needs too.
# Most select a whole model in LLVM (see `mcpu_target` in Halide's CodeGen_X86.cpp), and so need
# more than their names say. A model's system and cryptographic instructions are left out, since
# no pipeline can reach them and virtual machines often hide them.
_ICE_LAKE = "avx512vbmi2 avx512vnni avx512bitalg avx512vpopcntdq gfni"
_FEATURES = {
    "sse41": ("", "sse3 ssse3 sse4.1 cx16 sahf"),  # penryn
    "avx": ("sse41", "avx sse4.2 crc32 popcnt"),  # sandybridge
    "f16c": ("avx", "f16c"),
    "fma": ("avx", "fma"),
    "avx2": ("avx", "avx2 f16c fma bmi bmi2 lzcnt movbe"),  # haswell
    "avx512": ("avx2", "avx512f avx512cd avx512vl avx512bw avx512dq"),  # never without the next
    "avx512_skylake": ("avx512", ""),
    "avx512_cannonlake": ("avx512_skylake", "avx512ifma avx512vbmi"),
    "avxvnni": ("avx512_cannonlake", "avxvnni"),
    "avx512_zen4": ("avx512_cannonlake", f"{_ICE_LAKE} avx512bf16 sse4a"),
    "avx512_zen5": ("avx512_zen4", "avxvnni avx512vp2intersect"),
    "avx512_sapphirerapids": (
        "avxvnni",
        f"{_ICE_LAKE} avx512bf16 avx512fp16 amx-tile amx-int8 amx-bf16",
    ),
    "arm_dot_prod": ("", "dotprod"),
    "arm_fp16": ("", "fullfp16"),
}
_HALIDES_LLVM = (21,)
# The models that Halide can tune for. Tuning chooses among instructions, and enables none.
_TUNED = {"k8", "k8-sse3", "amdfam10", "btver1", "btver2", "bdver1", "bdver2", "bdver3", "bdver4"}
_TUNED |= {"znver1", "znver2", "znver3", "znver4", "znver5"}


class Machine(NamedTuple):
    """A processor, as far as the scheduling rules care."""

    vector_bytes: int
    registers: int
    threads: int
    # Its dot products: of "bfloat16" or "int16" pairs, and of 4 bytes, "alike" or "mixed" in sign.
    dots: frozenset[str] = frozenset()
    # If Halide has no target with just those instructions: the features that LLVM is to use.
    features: str = ""

    @property
    def lanes(self) -> int:
        """How many float32 values a vector holds."""
        return self.vector_bytes // 4


class Cpu(NamedTuple):
    """A processor, with its features and model as LLVM names them."""

    architecture: str
    features: frozenset[str]
    model: str = "generic"

    def enabled(self) -> list[str]:
        """Halide's features for which this CPU has all that they imply."""
        found: list[str] = []
        for name, (base, needs) in _FEATURES.items():
            if (not base or base in found) and self.features.issuperset(needs.split()):
                found.append(name)
        return found

    def target(self, system: str) -> str:
        """Halide's target for this CPU, under a value of `sys.platform`."""
        tuning = [f"tune_{self.model.replace('-', '_')}"] if self.model in _TUNED else []
        architecture = ARCHITECTURES[self.architecture]
        return "-".join([architecture, SYSTEMS[system], *tuning, *self.enabled()])

    def machine(self, threads: int) -> Machine:
        """What the code for `target` has to work with."""
        if self.architecture == "aarch64":
            return Machine(
                16, 32, threads, frozenset({"alike"} if "dotprod" in self.features else ())
            )
        enabled = self.enabled()
        if "avx512" in enabled:
            size, extras = (64, 32), {"avx512vnni": "mixed", "avx512bf16": "bfloat16"}
        else:
            size = 32 if "avx" in enabled else 16, 16
            extras = {"avxvnni": "mixed"} if "avx2" in enabled else {}
        found = sorted(self.features.intersection(extras))
        machine = Machine(*size, threads, frozenset(["int16", *(extras[name] for name in found)]))
        if "avx512_zen4" in enabled or not found:
            return machine
        needs = [name for feature in enabled for name in _FEATURES[feature][1].split()] + found
        return machine._replace(features=",".join(f"+{name}" for name in dict.fromkeys(needs)))


def in_llvms_terms(target: str) -> tuple[str, str]:
    """The architecture and the features of one of Halide's targets."""
    (found,) = (name for name, own in ARCHITECTURES.items() if target.startswith(own))
    needs = (x for name in target.split("-") for x in _FEATURES.get(name, ("", ""))[1].split())
    return found, ",".join(f"+{name}" for name in dict.fromkeys(needs))


def architecture() -> str:
    """This process's architecture, by Linux's name for it."""
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


@functools.cache
def host_cpu() -> Cpu:
    """The processor that this process runs on."""
    from llvmlite import binding

    features = {name for name, present in binding.get_host_cpu_features().items() if present}
    if (sys.platform, architecture()) == ("darwin", "aarch64"):
        features |= {"dotprod", "fullfp16"}  # LLVM may list none there, but every model has these
    return Cpu(architecture(), frozenset(features), binding.get_host_cpu_name())


def host_target() -> str:
    """Halide's target for this process, to use wherever Halide would take `host`."""
    return host_cpu().target(sys.platform)


@functools.cache
def host() -> Machine:
    """This processor for the scheduling rules, with the threads that this process may use."""
    from llvmlite import binding

    machine = host_cpu().machine(usable_threads())
    if machine.features and binding.llvm_version_info < _HALIDES_LLVM:  # it cannot read that IR
        return machine._replace(dots=frozenset({"int16"}), features="")
    return machine
