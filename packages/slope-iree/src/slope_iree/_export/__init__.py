"""Exports a Program as an IREE module, whose parameters are the export's weights."""

from __future__ import annotations

import platform
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slope.backend import Exporter, ExportJob, Size
from slope.errors import BackendError
from slope_iree import _drivers, _emit
from slope_iree._export._entry_point import with_entry_point
from slope_iree._targets import HOST, Target, require_dtypes, target_named

if TYPE_CHECKING:
    from slope_iree._backend import IreeBackend

_GENERIC = {"x86_64": "x86-64", "amd64": "x86-64", "aarch64": "aarch64", "arm64": "aarch64"}
# Those that other makers' processors lack, or that need more than to be present.
_UNUSED_FEATURES = "sse4a", "fma4", "xop", "amx", "sve", "sme", "f32mm", "f64mm"


def _host_features() -> list[str]:
    """This CPU's features, of those that IREE's runtime can ask another CPU about."""
    from iree._runtime.libs import library_path

    try:
        report = subprocess.check_output([Path(library_path, "iree-cpuinfo")], text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BackendError(
            f"export: iree-cpuinfo failed ({error}). Reinstall iree-base-runtime, or name a target."
        ) from None
    present = (row[0] for row in map(str.split, report.splitlines()) if row[1:] == ["1"])
    return [name for name in present if not name.startswith(_UNUSED_FEATURES)]


class IreeExporter(Exporter):
    """Compiles for this CPU, a generic one or a GPU. The device need not be present."""

    backend: IreeBackend
    exports_lowerings = True

    def __init__(self, name: str | None, backend_for: Callable[[Target], IreeBackend]) -> None:
        target, self._features = target_named("host" if name is None else name), []
        self.target = target.name
        if target is HOST:
            # A model of CPU has features that cannot be checked for, so take the generic one.
            self._features = _host_features()
            target = target_named(_GENERIC.get(platform.machine().lower(), platform.machine()))
            enabled = ",".join(f"+{feature}" for feature in self._features)
            flags = *target.flags, f"--iree-llvmcpu-target-cpu-features={enabled}"
            target = target._replace(flags=flags, processor=HOST.processor)
        self.backend = backend_for(target)

    def write(self, job: ExportJob) -> Mapping[str, Any]:
        """Write module.mlir and module.vmfb."""
        program, target = job.program, self.backend.target
        require_dtypes(program, target)

        def source(cautious: bool, features: Sequence[str]) -> str:
            text = _emit.emit(
                program, {}, self.backend.tuning, returned=True, cautious=cautious
            ).text
            return with_entry_point(text, job, features)

        def build(features: Sequence[str]) -> tuple[str, bytes]:
            return self.backend.build(source(False, features), lambda: source(True, features))

        text, bytecode = build(features := self._features)
        if features and b"\x7fELF" not in bytecode:
            # IREE learns of the CPU when it loads a kernel. With none, it would deny any feature.
            text, bytecode = build(features := [])
        (job.folder / "module.mlir").write_text(text, encoding="utf-8")
        (job.folder / "module.vmfb").write_bytes(bytecode)
        shutil.copyfile(Path(__file__).parents[1] / "_engine.py", job.folder / "_engine.py")
        work = _drivers.work(program)
        driver = "local-task" if isinstance(work, Size) else _drivers.driver(work)
        return {
            "binaries": ["module.vmfb"],
            "can_stop": "@set_stop" in text,
            "driver": target.driver or driver,
            "architecture": None if target.driver else target.name,
            "cpu_features": features,
            "iree": version("iree-base-compiler"),
            "flags": target.flags,
        }
