"""Refusing a run that cannot fit, before it has cost anything."""

import math

from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import Benchmark
from cdcwm_agent.data.reading import table_shape
from cdcwm_agent.data.subsets import Subset
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Method
from cdcwm_agent.runs.folder import RunFolder
from contextual_envs.plumbing import room

WORKING_BYTES = 200_000_000  # compiled kernels, environments and batches, at the `cpu` preset


def refuse_large_subset(
    subset: Subset, namespace: str, benchmark: Benchmark | None, collection: built_in.Collection | None = None
) -> None:
    """`benchmark` is None until it is made, by that collection or else by a build."""
    if benchmark:
        subset.check(benchmark)
    else:
        subset.check_sizes(namespace, *collection.training_size if collection else built_in.training_size(namespace))


def refuse_large_data(benchmark: Benchmark) -> None:
    table = 4 * math.prod(table_shape(benchmark.tasks("train"), benchmark.spaces))
    if lacking := room.shortfall(memory=table + WORKING_BYTES):
        raise UsageError(
            f"Training on {benchmark.namespace} needs {lacking}. Use less data, as with --data.episodes, "
            "or allow more memory."
        )


def refuse_large_method(method: Method, folder: RunFolder) -> None:
    moments = 2 * sum(each.nbytes for each in method.parameters() if each.requires_grad)
    checkpoint = moments + sum(each.nbytes for each in method.state_dict().values())
    # Saving copies a checkpoint twice in memory, and three meet on disk.
    kept = sum(path.exists() for path in (folder.checkpoints.latest, folder.checkpoints.previous))
    if lacking := room.shortfall(moments + 2 * checkpoint, (3 - kept) * checkpoint, folder.path):
        raise UsageError(f"This run needs {lacking}. Use smaller networks, or make room.")
