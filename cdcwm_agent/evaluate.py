"""python -m cdcwm_agent.evaluate"""

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

from cdcwm_agent import command_line
from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation import table
from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.training import hardware
from cdcwm_agent.training.run import refuse_other_data, scored
from cdcwm_agent.training.run_folder import RunFolder

PROG = "python -m cdcwm_agent.evaluate"


@dataclass(frozen=True)
class Arguments:
    """Score a finished run. Settings default to the run's own; other ones get a results file of their own."""

    run: Positional[Path]
    """The run folder."""
    scoring: Scoring = field(default_factory=Scoring)
    inference: Inference = field(default_factory=Inference)
    device: str = "cpu"
    threads: int = 1


def main(arguments: Sequence[str]) -> None:
    folder = RunFolder(command_line.parse(Arguments, arguments, PROG).run)
    run = folder.description()
    own = run.config.scoring
    given = command_line.parse(Arguments, arguments, PROG, default=Arguments(folder.path, own))
    scoring = own.overridden(dataclasses.asdict(given.scoring), "scoring")
    if scoring.curve_points != own.curve_points:
        raise UsageError("--scoring.curve-points has no effect after training. Leave it out.")
    method = folder.trained_method(run, hardware.set_up(run.config.preset, given.device, given.threads))
    inference = method.checked_inference(Inference().overridden(dataclasses.asdict(given.inference), "inference"))
    benchmark = open_benchmark(built_in.ensure(run.data["namespace"]))
    refuse_other_data(folder, run, benchmark)

    results = scored(run, method, benchmark, scoring, inference)
    table.show(results)
    path = folder.results
    if (scoring, inference) != (own, Inference()):
        digest = hashlib.sha256(repr((scoring, inference)).encode()).hexdigest()[:8]
        path = folder.path / f"results-{results['method']}-{digest}.json"
    folder.write_json(path, results | {"minutes": folder.training_minutes()})
    print(f"The scores are in {path}")


if __name__ == "__main__":
    command_line.run(main)
