"""Uploading a benchmark to a Minari remote on the Hugging Face Hub.

Minari's own upload takes several commits for each dataset, and lists a namespace in the repository's index before it
uploads its file. Here the index goes last, so readers find the benchmark whole or not at all.
"""

import glob
import json
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from minari.storage.remotes import DEFAULT_REMOTE

from contextual_envs.datasets import storage
from contextual_envs.datasets.verification import verify
from contextual_envs.errors import UsageError, require
from contextual_envs.plumbing.files import sha256

# Minari finds what a repository holds through these keys of the namespace file at its top.
INDEX_KEYS = ("datasets", "namespaces")
DEFINING_KEYS = ("recipe_hash", "total_steps", "env_spec")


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
    try:
        with tempfile.TemporaryDirectory() as cache:
            repository = Repository(hub, token, remote, namespace.partition("/")[0], cache)
            index = repository.read_json(storage.NAMESPACE_FILE)
            lacking = {name: _lacking_files(repository, name) for name in dataset_ids}
            uploads = [name for name in dataset_ids if lacking[name] or name not in index.get("datasets", ())]
            _namespace_files(repository, namespace, dataset_ids)  # which refuses another benchmark before any upload
            if files := {path: file for each in lacking.values() for path, file in each.items()}:
                report(f"Uploading {len(files)} files to {repository.id}")
                repository.upload(files, f"Upload the datasets of {namespace}")
            if additions := _namespace_files(repository, namespace, dataset_ids):
                repository.commit(additions, f"Publish {namespace}")
    except UsageError:
        raise
    except Exception as error:  # the hub's client raises its HTTP library's types as well as its own
        reason = " ".join(str(error).split())
        raise UsageError(
            f"{remote} failed ({reason}). Check the connection and token, and repeat the command."
        ) from error
    return uploads


class Repository:
    """A repository on the hub, as it was when this last looked. It is created if need be."""

    def __init__(self, hub: ModuleType, token: str, remote: str, name: str, cache: str) -> None:
        self.remote, self.id = remote, f"{remote.removeprefix('hf://')}/{name}"
        self._hub, self._api, self._cache = hub, hub.HfApi(token=token), cache
        self._api.create_repo(self.id, repo_type="dataset", exist_ok=True)
        self._look()

    def _look(self) -> None:
        self._revision = self._api.dataset_info(self.id).sha
        tree = self._api.list_repo_tree(self.id, recursive=True, revision=self._revision, repo_type="dataset")
        self.files = {entry.path: entry for entry in tree if hasattr(entry, "size")}

    def read(self, path: str) -> bytes:
        options = {"repo_type": "dataset", "revision": self._revision, "cache_dir": self._cache}
        return Path(self._api.hf_hub_download(self.id, path, **options)).read_bytes()

    def read_json(self, path: str) -> dict[str, Any]:
        return (json.loads(self.read(path)) or {}) if path in self.files else {}

    def holds(self, path: str, file: Path) -> bool:
        entry = self.files[path]
        if entry.size != file.stat().st_size:
            return False
        if entry.lfs is None:  # only small files are kept outside Git LFS
            return self.read(path) == file.read_bytes()
        return sha256(file) == entry.lfs.sha256

    def upload(self, files: dict[str, Path], message: str) -> None:
        """By their paths in the repository. The hub's client splits a large folder over several commits."""
        top = storage.root() / self.id.partition("/")[2]
        folders: dict[Path, list[str]] = {}
        for file in files.values():  # the client enters no linked folder
            folder = next(each for each in file.parents if each == top or each.is_symlink())
            folders.setdefault(folder, []).append(glob.escape(file.relative_to(folder).as_posix()))
        for folder, patterns in folders.items():
            self._api.upload_folder(
                repo_id=self.id,
                repo_type="dataset",
                folder_path=folder,
                path_in_repo="/".join(folder.relative_to(top).parts),
                allow_patterns=patterns,
                commit_message=message,
                parent_commit=self._revision,
            )
            self._look()
        if left_out := files.keys() - self.files.keys():
            raise UsageError(f"{self.id} did not take {min(left_out)}. Check its .gitignore, and repeat the command.")

    def commit(self, additions: dict[str, bytes], message: str) -> None:
        """The hub refuses it if another commit came in between, whose entries in the index it would drop."""
        operations = [self._hub.CommitOperationAdd(path, contents) for path, contents in additions.items()]
        self._api.create_commit(
            self.id, operations, commit_message=message, repo_type="dataset", parent_commit=self._revision
        )

    def other_data(self, name: str) -> UsageError:
        return UsageError(f"{self.remote} has other data under {name}, and ids never change. Use another namespace.")


def _path_in_repository(name: str, *parts: str) -> str:
    return "/".join([*name.split("/")[1:], *parts])


def _lacking_files(repository: Repository, name: str) -> dict[str, Path]:
    """Those of a dataset's files that are not published. Whatever is published must be the same data."""
    folder = storage.root() / name
    inside = (file.relative_to(folder) for file in [*folder.glob("*"), *(folder / "data").rglob("*")])
    visible = (file for file in inside if not any(part.startswith(".") for part in file.parts))
    files = {_path_in_repository(name, *file.parts): folder / file for file in visible if (folder / file).is_file()}
    metadata_path = _path_in_repository(name, "data", storage.METADATA_FILE)
    for path in files.keys() & repository.files.keys():
        if path == metadata_path:
            theirs, ours = repository.read_json(path), storage.dataset_metadata(name) or {}
            if any(theirs.get(key) != ours.get(key) for key in DEFINING_KEYS):
                raise repository.other_data(name)
        elif path.startswith(_path_in_repository(name, "data/")) and not repository.holds(path, files[path]):
            raise repository.other_data(name)
    return {path: file for path, file in files.items() if path not in repository.files}


def _namespace_files(repository: Repository, namespace: str, dataset_ids: list[str]) -> dict[str, bytes]:
    """Those that are absent or out of date, the index among them."""
    top, *inner = storage.parents(dataset_ids)
    additions: dict[str, bytes] = {}
    for name in (top, *inner):
        path = _path_in_repository(name, storage.NAMESPACE_FILE)
        theirs, ours = repository.read_json(path), storage.namespace_metadata(name)
        ours = {key: value for key, value in ours.items() if name != top or key not in INDEX_KEYS}
        if (above := name.rpartition("/")[0]) and {"tasks", "varies"} & storage.namespace_metadata(above).keys():
            ours[storage.PART_OF] = above
        is_published = f"{name}/".startswith(f"{namespace}/")  # rather than a namespace above it
        merged = theirs | ours if is_published else ours | theirs
        known = storage.as_of(ours, version := storage.data_version(theirs))
        is_newer = is_published and "recipe_hash" in theirs and version < storage.data_version(ours)
        if (
            is_published
            and not (is_newer and known is ours)
            and (
                theirs.get("recipe_hash", known.get("recipe_hash")) != known.get("recipe_hash")
                or not set(theirs.get("tasks", ())) <= set(known.get("tasks", dataset_ids))
            )
        ):
            raise repository.other_data(name)
        if is_newer:
            later = [each for each in ours.get(storage.EARLIER, ()) if storage.data_version(each) > version]
            merged[storage.EARLIER] = storage.history(theirs, version + 1) + later
        elif "recipe_hash" in theirs:  # it describes the datasets as they were first published
            merged = dict(theirs)
        if name == top:
            for key, names in zip(INDEX_KEYS, (dataset_ids, inner), strict=True):
                if not set(names) <= set(listed := theirs.get(key, [])):
                    merged[key] = sorted({*listed, *names})
        if path not in repository.files or merged != theirs:
            additions[path] = json.dumps(merged, indent=1).encode()
    return additions
