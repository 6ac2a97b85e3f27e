"""A function that was exported from Slope, and runs without it.

`run` takes and returns NumPy arrays, and `print(run)` shows how. `input_names` and `output_names`
label those arrays, and `manifest` has the contents of manifest.json. `python -m FOLDER` checks it.
"""

import sys as _sys

# On a reload, the folder may hold another export by now. Its code must go with its weights.
for _name in [_name for _name in list(_sys.modules) if _name.startswith(f"{__name__}.")]:
    del _sys.modules[_name]
    globals().pop(_name.rpartition(".")[2], None)

from ._function import Function as _Function  # noqa: E402

__all__ = ["input_names", "manifest", "output_names", "run"]

run = _Function()
input_names, output_names, manifest = run.input_names, run.output_names, run.manifest
