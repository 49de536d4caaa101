"""Compare forms of task inference by model fit, by `few_shot` return on `val`.

python scripts/model_fit_forms.py RUN
"""

import sys

from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.evaluation.scoring import Scoring, score
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.methods.cdcwm.model_fit import ModelFit
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runtime import devices

# The exponents on the errors of rewards and of next codes.
REWARDS_ALONE = [(2, 0), (4, 0), (8, 0), (32, 0)]
WITH_CODES = [(0, 32), (4, 32), (8, 8), (8, 32), (8, 128)]


def main(path: str) -> None:
    folder = RunFolder(path)
    run = folder.description()
    method = folder.trained_method(run, devices.set_up(run.config.preset, "cpu", 1))
    benchmark, scoring = open_benchmark(run.data["namespace"]), Scoring(protocols=("few_shot",), splits=("val",))

    def val_return(inference: Inference) -> float:
        return score(method, benchmark, scoring, inference, run.config.seed)["few_shot"]["val"]["return"]

    print(f"context encoder: {val_return(Inference()):.0f}")
    for form in REWARDS_ALONE + WITH_CODES * run.problem.dynamics_vary:
        ModelFit.sharpness, ModelFit.code_sharpness = form
        print(f"exponents {form}: {val_return(Inference(model_fit=True)):.0f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
