"""Compare many random programs with torch, in values and gradients.

Usage: PYTHONPATH=tests python tests/stress/compiler.py [PROGRAMS=2000] [FIRST_SEED=0]
"""

import os
import sys
import tempfile
from collections import Counter

import torch
from random_programs import try_programs

AT_ONCE = 50

if __name__ == "__main__":
    count, first = [*map(int, sys.argv[1:]), *(2000, 0)[len(sys.argv) - 1 :]]
    torch.set_num_threads(1)
    verdicts = Counter()
    with tempfile.TemporaryDirectory() as os.environ["RLRUN_CACHE"]:
        for start in range(first, first + count, AT_ONCE):
            for outcome in try_programs(range(start, min(start + AT_ONCE, first + count))):
                verdicts[outcome.verdict] += 1
                if outcome.detail:
                    print(*outcome, flush=True)
    print(dict(verdicts))
    sys.exit(bool(verdicts["wrong"] or verdicts["refused"] > count / 10))
