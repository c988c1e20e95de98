"""The ways in which rlrun stops early. Each maps to an exit status."""

import difflib
import errno
import itertools
import signal
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

_MACHINE_FAULTS = (
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.ESTALE),
    *(errno.ENOMEM, errno.EMFILE, errno.ENFILE),
)


class InputError(ValueError):
    """Bad settings, files or environment. The message names the cause and the remedy."""


class DamagedFileError(InputError):
    """A stored file is missing, cut short or altered."""


class RunError(RuntimeError):
    """A failure while running. The message says all there is to say, traceback included."""


class MachineError(RunError):
    """A fault of the machine, such as a full disk. The same run may succeed once it is mended."""


def is_machines_fault(error: BaseException) -> bool:
    return isinstance(error, MachineError) or getattr(error, "errno", None) in _MACHINE_FAULTS


class Stopped(KeyboardInterrupt):
    """A signal ended the run, after its checkpoint was saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
        self.received = [signal_number]  # With any that came while the run was being saved.

    def __str__(self) -> str:
        return f"stopped by {signal.Signals(self.signal_number).name}"

    def _render_traceback_(self) -> list[str]:
        """Give IPython one line to show in place of a traceback."""
        return [f"The run was {self}."]


def suggest(word: str, choices: Iterable[str]) -> str:
    """Suggest the choice nearest to a misspelt word, or all the choices if they are few."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), by_lowercase, n=1):
        return f"Did you mean {by_lowercase[nearest[0]]}?"
    return f"Choose from {', '.join(by_lowercase.values())}." if len(by_lowercase) <= 25 else ""


def summarize(error: BaseException) -> str:
    """Describe an exception in one line, with the last place in the user's code that it passed."""
    what = f"It called sys.exit({error})" if isinstance(error, SystemExit) else None
    place = place_in(traceback.extract_tb(error.__traceback__))
    return f"{what or f'{type(error).__name__}: {error}'}{place}"


def place_in(frames: traceback.StackSummary) -> str:
    """Spell the last of these frames that is in the user's code, if any is."""
    libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")
    own = (x for x in frames if not x.filename.startswith((*libraries, str(Path(__file__).parent))))
    return "".join([f" ({frame.filename}, line {frame.lineno})" for frame in own][-1:])


def gist(error: Exception) -> str:
    """Return a message's first line, with the last of any traceback in it."""
    first, *others = str(error).splitlines() or [""]
    after_frames = (b for a, b in itertools.pairwise(others) if a[:1] == " " and b[:1] != " ")
    return " ".join([first, *list(after_frames)[-1:]])
