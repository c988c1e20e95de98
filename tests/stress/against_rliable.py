"""Print rliable's statistics of the scores in tests/reporting/test_statistics.py, and then ours.

It needs `pip install rliable`, best in an environment of its own.
"""

import sys
from pathlib import Path

import numpy as np
from rliable import library, metrics

sys.path.append(str(Path(__file__).parents[1] / "reporting"))
from test_statistics import FIRST, SECOND, THRESHOLDS, ours

np.random.seed(0)
found = {
    "mean": library.get_interval_estimates({"": FIRST}, metrics.aggregate_iqm, reps=5000),
    "profile": library.create_performance_profile({"": FIRST}, THRESHOLDS, reps=5000),
    "improvement": library.get_interval_estimates(
        {"": (FIRST, SECOND)}, metrics.probability_of_improvement, reps=2000
    ),
}
theirs = {name: [centre[""], *ends[""]] for name, (centre, ends) in found.items()}
for side in (theirs, ours()):
    print({name: [np.squeeze(x).round(6).tolist() for x in each] for name, each in side.items()})
