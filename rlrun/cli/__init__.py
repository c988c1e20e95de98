"""The command line, one file a command."""

import sys

from rlrun.system.platforms import UNSUPPORTED

if UNSUPPORTED:  # Before any of the imports that would fail.
    print(UNSUPPORTED, file=sys.stderr)
    sys.exit(2)
