"""Compare many random programs with torch, in values and gradients.

In every other group of them, even the smallest steps are split among threads.
Usage: PYTHONPATH=tests python tests/stress/compiler.py [PROGRAMS=2000] [FIRST_SEED=0]
"""

import os
import sys
import tempfile
from collections import Counter
from contextlib import nullcontext

import torch
from random_programs import splitting_everything, try_programs

AT_ONCE = 50

if __name__ == "__main__":
    count, first = [*map(int, sys.argv[1:]), *(2000, 0)[len(sys.argv) - 1 :]]
    torch.set_num_threads(1)
    verdicts = Counter()
    with tempfile.TemporaryDirectory() as os.environ["RLRUN_CACHE"]:
        for start in range(first, first + count, AT_ONCE):
            with splitting_everything() if start // AT_ONCE % 2 else nullcontext():
                outcomes = try_programs(range(start, min(start + AT_ONCE, first + count)))
            for outcome in outcomes:
                verdicts[outcome.verdict] += 1
                if outcome.detail:
                    print(*outcome, flush=True)
    print(dict(verdicts))
    sys.exit(bool(verdicts["wrong"] or verdicts["refused"] > count / 10))
