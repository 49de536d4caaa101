"""Uploading a benchmark to a Minari remote on the Hugging Face Hub."""

import os
import re
from collections.abc import Callable
from pathlib import Path

import minari
from minari.storage.remotes import DEFAULT_REMOTE, get_cloud_storage

from contextual_envs.datasets import storage
from contextual_envs.datasets.verifying import verify
from contextual_envs.errors import UsageError, require


def publish(namespace: str, remote: str | None = None, report: Callable[[str], None] = print) -> list[str]:
    """Verify, then upload whichever datasets the remote lacks; return their ids.

    The token comes from HF_TOKEN or `hf auth login`. The namespace's first part names the repository.
    """
    remote = remote or os.environ.get("MINARI_REMOTE", "")
    if remote == DEFAULT_REMOTE or not re.fullmatch(r"hf://[\w.-]+", remote):
        raise UsageError("Say where to publish: give --remote hf://YOUR-ACCOUNT, or set MINARI_REMOTE to that.")
    hub = require("huggingface_hub", "publish", "Publishing")
    if (token := hub.get_token()) is None:
        raise UsageError("Publishing needs a Hugging Face token with write access. Set HF_TOKEN, or run: hf auth login")
    if faults := verify(namespace, replays=1).faults:
        name, fault = next(iter(faults.items()))
        raise UsageError(
            f"Nothing was published: {len(faults)} datasets are bad, such as {name} ({fault}). Run `verify`."
        )

    dataset_ids = storage.present(namespace)
    # Minari's own upload_dataset does the same, but lists the whole remote again for every dataset.
    cloud = get_cloud_storage(remote, token)
    try:
        published = set(cloud.list_datasets(prefix=f"{namespace}/"))
        for name in sorted(published.intersection(dataset_ids)):
            theirs, ours = cloud.get_dataset_metadata(name), minari.load_dataset(name).storage.metadata
            if any(theirs.get(key) != ours.get(key) for key in ("recipe_hash", "total_steps")):
                raise UsageError(f"{remote} has other data under {name}, and ids never change. Use another namespace.")
        parents = {parent.as_posix() for name in dataset_ids for parent in Path(name).parents[:-1]}
        for parent in sorted(parents - set(cloud.list_namespaces())):
            cloud.upload_namespace(parent)
        uploads = [name for name in dataset_ids if name not in published]
        for name in uploads:
            report(f"Uploading {name}")
            cloud.upload_dataset(name)
    except UsageError:
        raise
    except Exception as error:  # the hub's client raises its HTTP library's types as well as its own
        reason = " ".join(str(error).split())
        raise UsageError(
            f"{remote} failed ({reason}). Check the connection and token; repeating carries on."
        ) from error
    return uploads
