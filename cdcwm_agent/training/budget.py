"""Refusing a run that cannot fit, before it has cost anything."""

import math

from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import Benchmark
from cdcwm_agent.data.reading import table_shape
from cdcwm_agent.data.subsets import Subset
from cdcwm_agent.errors import UsageError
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
