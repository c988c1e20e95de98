"""Which operating system this is. This module is light."""

import sys

# Elsewhere rlrun keeps to what POSIX has. Tests clear this, to take those ways on Linux too.
IS_LINUX = sys.platform == "linux"
# Windows has neither the locks nor the signals on which a run's safety rests.
UNSUPPORTED = (
    "rlrun does not run on Windows itself. Use it in WSL: https://learn.microsoft.com/windows/wsl/install"
    if sys.platform == "win32"
    else None
)
