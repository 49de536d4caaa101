"""Mean few_shot returns of finished runs over many trials, on train and val.

    python scripts/results/repeated_trials.py RUN [RUN ...]

A run's own score has one context for each task. Where episodes are short, the luck of that context matters.
"""

import sys

from recorded_scores import Score, cell

from cdcwm_agent.evaluation import scoring
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.training.scores import reopen

TRIALS, SPLITS = 10, ("train", "val")

if __name__ == "__main__":
    how = scoring.Scoring(protocols=("few_shot",), splits=SPLITS)
    for path in sys.argv[1:]:
        described, method, benchmark = reopen(RunFolder(path), "cpu", 1)
        trials = [
            scoring.score(method, benchmark, how, method.inference_type(), seed)["few_shot"] for seed in range(TRIALS)
        ]
        for split in SPLITS:
            returns = [each[split]["return"] for each in trials]
            scores = cell(dict(enumerate(map(Score, returns))), digits=1, seeds=TRIALS)
            print(f"{described.config.method} {split}: {scores}")
