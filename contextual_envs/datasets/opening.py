"""Finding a benchmark's datasets, and opening each whichever Minari wrote it."""

import contextlib
import importlib.util
import re
from collections.abc import Iterator
from typing import Any

import gymnasium
import minari
from minari.dataset.minari_storage import is_image_space
from minari.serialization import deserialize_space

from contextual_envs import registry
from contextual_envs.datasets import storage
from contextual_envs.datasets.orders import Order
from contextual_envs.extras import missing_extra
from contextual_envs.plumbing.errors import UsageError, did_you_mean

# Its files are those of Minari 0.5.4, except that it stores some images in another way.
SAME_FORMAT_AS_0_5 = "0.6.0"
ARROW_FORMATS = ("arrow", "parquet")
# Minari 0.5 takes each of Arrow's batches, of at most this many rows, for an episode.
ARROW_BATCH_ROWS = 2**15
UPGRADE = "Upgrade Minari to read it: pip install --upgrade minari"


def full_namespace(name: str) -> str:
    """A family's name stands for its mixed tier."""
    return Order(name).default_namespace if name in registry.family_names() else name.rstrip("/")


def no_datasets(namespace: str) -> UsageError:
    root = storage.root()
    message = f"There are no datasets in {root / namespace}."
    with contextlib.suppress(ValueError):  # it is not a standard benchmark's name
        _, family, tier = namespace.split("/")
        if (order := Order(family, tier)).default_namespace == namespace:
            return UsageError(f"{message} Build them: {order.command(namespace)}")
    others = {path.parent.relative_to(root).as_posix() for path in root.glob("**/train/")}
    visible = [name for name in others if not name.startswith(".")]
    return UsageError(f"{message}{did_you_mean(namespace, visible)} Build them, or check the name.")


def open_dataset(dataset_id: str) -> minari.MinariDataset:
    """Raises UsageError where this installation lacks something. Any other error means that the files are damaged."""
    data = storage.root() / dataset_id / "data"
    metadata = storage.dataset_metadata(dataset_id) or {}
    storage.refuse_newer_format(dataset_id, metadata)
    is_arrow = metadata.get("data_format") in ARROW_FORMATS
    if is_arrow and importlib.util.find_spec("pyarrow") is None:
        raise UsageError(
            missing_extra(f"{dataset_id} is stored as {metadata['data_format']}, so it", "pyarrow", "arrow")
        )
    with _accepting_its_minari(dataset_id, metadata):
        dataset = minari.MinariDataset(data)
    if is_arrow and minari.__version__.startswith("0.5.") and dataset.total_steps >= ARROW_BATCH_ROWS:
        records = dataset.storage.get_episode_metadata(range(dataset.total_episodes))
        if (longest := max(record["total_steps"] for record in records)) >= ARROW_BATCH_ROWS:
            raise UsageError(
                f"{dataset_id} has an episode of {longest:,} steps, which Minari {minari.__version__} would cut up. "
                f"{UPGRADE}"
            )
    return dataset


@contextlib.contextmanager
def _accepting_its_minari(dataset_id: str, metadata: dict[str, Any]) -> Iterator[None]:
    written_by, supported = str(metadata.get("minari_version")), minari.supported_dataset_versions
    if written_by in supported or not re.match(r"\d+\.\d", written_by):
        yield
        return
    spaces = (deserialize_space(metadata[key]) for key in ("observation_space", "action_space") if key in metadata)
    if written_by != SAME_FORMAT_AS_0_5 or any(map(_has_images, spaces)):
        is_older = re.match(r"0\.[0-3]\.", written_by)
        advice = "Convert it with the Minari that wrote it." if is_older else UPGRADE
        raise UsageError(f"{dataset_id} was written by Minari {written_by}, and this is {minari.__version__}. {advice}")
    supported.add(written_by)
    try:
        yield
    finally:
        supported.discard(written_by)


def _has_images(space: gymnasium.Space) -> bool:
    if isinstance(space, gymnasium.spaces.Dict):
        return any(map(_has_images, space.values()))
    return any(map(_has_images, space)) if isinstance(space, gymnasium.spaces.Tuple) else is_image_space(space)
