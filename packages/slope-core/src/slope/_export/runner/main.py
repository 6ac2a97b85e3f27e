"""`python -m FOLDER` runs the export on generated inputs, checks its results and prints its time.

The exit status is 0 if they are right, 1 if not, and 2 if there is nothing to compare them with.
"""

import importlib
import signal
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C ends compiled code too
    name = __package__ or "_export"
    if not __package__:  # `python FOLDER`, which takes any path
        spec = spec_from_file_location(name, Path(__file__).with_name("__init__.py"))
        assert spec is not None and spec.loader is not None
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    sys.exit(importlib.import_module("._check", name).main(sys.modules[name].run))
