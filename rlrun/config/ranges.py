"""The values that a study may try for a key, from Hydra's sweep syntax."""

from dataclasses import dataclass

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, RangeSweep
from hydra.errors import HydraException

from rlrun.config import yaml_files
from rlrun.config.overrides import key_of
from rlrun.config.sources import CONFIGS
from rlrun.errors import InputError

_MOST_CHOICES = 100_000


@dataclass(frozen=True)
class Range:
    """An interval, or else `choices`, each spelt as in an override."""

    override: str  # As it was written.
    choices: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 0.0
    is_log: bool = False
    is_whole: bool = False

    def __str__(self) -> str:
        return self.override.lstrip("+")

    @property
    def key(self) -> str:
        return key_of(self.override)

    @property
    def is_ordered(self) -> bool:
        try:
            return all(float(choice) == float(choice) for choice in self.choices)
        except ValueError:
            return False

    @property
    def extremes(self) -> tuple[str, ...]:
        """The values at the ends of the range. If they are valid, all its values are."""
        if self.choices:
            return (self.choices[0], self.choices[-1]) if self.is_ordered else self.choices
        inward = 0 if self.is_whole else 1e-9 * (self.high - self.low)  # An end is never drawn.
        return repr(self.low + inward), repr(self.high - inward)

    def spell(self, number: float) -> str:
        """Write a number with three digits, or with as many as a narrow interval needs."""
        if self.is_whole:
            return str(round(number))
        near = (float(f"{number:.{digits}g}") for digits in range(3, 18))
        slack = (self.high - self.low) / 200
        return repr(next(x for x in near if abs(x - number) <= slack and self._holds(x, number)))

    def set_to(self, value: str) -> str:
        return f"{self.override.partition('=')[0]}={value}"

    def _holds(self, rounded: float, number: float) -> bool:
        return self.low < rounded < self.high or rounded == number


def parse_range(override: str, is_whole: bool = False) -> Range:
    """Read a range from an override. `is_whole` says that its key takes only whole numbers."""
    try:
        parsed = OverridesParser.create().parse_override(override)
    except HydraException as error:
        raise InputError(f"{override} is no range: {str(error).splitlines()[0]}") from None
    values = parsed.value()
    tags: set[str] = getattr(values, "tags", set())
    if tags - {"log"} or not (parsed.is_sweep_override() and hasattr(values, "tags")):
        raise InputError(f"{override} is no range. Use commas, range, interval, or tag(log,...).")
    if isinstance(values, RangeSweep):
        start, stop, step = values.start or 0, values.stop or 0, values.step
        if tags and not (step == 1 and isinstance(start + stop, int)):
            raise InputError(f"{override} has both steps and a log scale. Use interval.")
        if tags or (step == 1 and stop - start > _MOST_CHOICES):
            return _interval(override, start, stop - 1, bool(tags), True)
        if not step or not 0 < (stop - start) / step <= _MOST_CHOICES:
            raise InputError(f"{override} should hold from 1 to {_MOST_CHOICES:,} values.")
    if isinstance(values, IntervalSweep):
        is_whole |= isinstance(values.start, int)
        return _interval(override, values.start or 0, values.end or 0, bool(tags), is_whole)
    found = Range(override, tuple(dict.fromkeys(parsed.sweep_string_iterator())))
    return Range(override, tuple(sorted(found.choices, key=float))) if found.is_ordered else found


def default_ranges(family: str | None, is_continuous: bool) -> list[str]:
    """Return the ranges in configs/spaces/ for an algorithm's family, or the general ones."""
    names = ["any", family, f"{family}-continuous" if is_continuous else None]
    files = filter(lambda file: file.is_file(), (CONFIGS / f"spaces/{name}.yaml" for name in names))
    ranges = {key: text for file in files for key, text in yaml_files.read(file).settings.items()}
    return [f"{key}={text}" for key, text in ranges.items() if text is not None]


def _interval(override: str, low: float, high: float, is_log: bool, is_whole: bool) -> Range:
    if not float("-inf") < low < high < float("inf") or (is_log and low <= 0):
        above = ", both above 0" * is_log
        raise InputError(f"{override} should have a lower end and then a higher one{above}.")
    if is_whole and not (float(low).is_integer() and float(high).is_integer()):
        raise InputError(f"{override} should have whole numbers for its ends.")
    cast = int if is_whole else float
    return Range(override, (), cast(low), cast(high), is_log, is_whole)
