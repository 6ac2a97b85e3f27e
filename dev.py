"""Runs a nox session, such as demo, test or bench. Further arguments go to the session."""

import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).absolute().parent
WINDOWS = sys.platform == "win32"
TOOLS = ROOT / ".venv" / ("Scripts" if WINDOWS else "bin")
NOX = TOOLS / ("nox.exe" if WINDOWS else "nox")


def install_nox() -> None:
    """Make .venv with this Python, which the sessions then use too."""
    if sys.version_info < (3, 11):  # noqa: UP036  # macOS's own python3 is older
        sys.exit(
            f"Slope needs Python 3.11 or later, but {sys.executable} is {sys.version.split()[0]}. "
            "Run dev.py with a newer one, as in `python3.13 dev.py demo`."
        )
    for command in (
        [sys.executable, "-m", "venv", ROOT / ".venv"],
        [TOOLS / "python", "-m", "pip", "install", "--quiet", "nox>=2025.10"],
    ):
        if status := subprocess.call(command):
            sys.exit(status)


def main(arguments: "list[str]") -> None:
    """Run the session that the first argument names, or with none, list them."""
    if not NOX.exists():
        install_nox()
    options = ["--sessions", arguments[0], "--", *arguments[1:]] if arguments else ["--list"]
    os.environ["SLOPE_CALLER"] = os.getcwd()
    os.chdir(ROOT)
    if not WINDOWS:
        os.execv(NOX, [NOX, *options])
    signal.signal(signal.SIGINT, lambda *_: None)  # nox gets it too, and decides when to end
    sys.exit(subprocess.call([NOX, *options]))


if __name__ == "__main__":
    main(sys.argv[1:])
