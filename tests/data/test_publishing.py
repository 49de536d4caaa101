import json
import shutil
import socket
import threading

import huggingface_hub.constants
import minari
import pytest
from logs import amend, episode, pendulum, save
from loopback_hub import TOKEN, Hub
from minari.storage.remotes import get_cloud_storage

from contextual_envs import UsageError
from contextual_envs.datasets import build, load, orders, storage
from contextual_envs.datasets.hub import publish as upload
from contextual_envs.datasets.verification import verify

REMOTE = "hf://our-lab"
SMALL = {"episodes": 1, "max_tasks": 2, "workers": 1}
pytestmark = pytest.mark.filterwarnings("ignore:Skipping update for namespace")  # Minari says so of each download


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """This process's client is pointed at it too."""
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        cache = str(tmp_path / "hub cache")
        constants = {"ENDPOINT": server.url, "HF_HOME": cache, "HF_HUB_CACHE": cache, "HF_HUB_DISABLE_XET": True}
        constants["HUGGINGFACE_CO_URL_TEMPLATE"] = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in (constants | {"HF_HUB_DISABLE_TELEMETRY": True}).items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        variables = {"HF_TOKEN": TOKEN, "MINARI_REMOTE": REMOTE, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        look_up = socket.getaddrinfo

        def loopback_only(host, port, *rest, **keywords):
            assert (host, port) == server.server_address, f"The hub's client asked for {host}:{port}."
            return look_up(host, port, *rest, **keywords)

        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        yield server
        server.shutdown()


@pytest.fixture
def reader_gets(monkeypatch, tmp_path):
    """Downloads a benchmark with plain Minari into an empty store, and counts the sound datasets there."""

    def download(namespace):
        dataset_ids = storage.present(namespace)
        shutil.rmtree(tmp_path / "hub cache", ignore_errors=True)
        shutil.rmtree(tmp_path / "theirs", ignore_errors=True)
        with monkeypatch.context() as patch:
            patch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "theirs"))
            for name in dataset_ids:
                minari.load_dataset(name, download=True)
            verdict = verify(namespace, replays=0)
        return verdict.datasets - len(verdict.faults)

    return download


def publish(namespace):
    return upload(namespace, REMOTE, report=lambda line: None)


def test_a_benchmark_takes_two_commits_and_a_repeat_takes_none(hub, store, reader_gets):
    for count, namespace in enumerate(("points/first", "points/deep/second", "alone"), 1):
        build("point-robot", namespace=namespace, **SMALL | {"max_tasks": 1})
        assert (len(publish(namespace)), publish(namespace), hub.commits) == (3, [], 2 * count)
    assert reader_gets("points") == 6 and reader_gets("alone") == 3


@pytest.mark.parametrize("accepted", [0, 1])
def test_the_index_goes_last_and_a_repeat_is_whole(accepted, hub, store, reader_gets):
    build("point-robot", namespace="points/small", **SMALL)
    hub.commits_allowed = accepted
    with pytest.raises(UsageError, match=r"rate limit.*repeat"):
        publish("points/small")
    held = hub.repositories["our-lab/points"]
    assert len(held) == 12 * accepted and not any(path.endswith(storage.NAMESPACE_FILE) for path in held)
    hub.commits_allowed = 2
    assert len(publish("points/small")) == 6 == reader_gets("points/small")


def test_linked_datasets_are_published_and_neighbours_are_not(hub, store, reader_gets, tmp_path):
    save(name := "lab/logs/train/a-v0"), save("lab/logs/train/b-v0"), save("lab/private/train/a-v0")
    (store / name).symlink_to((store / name).rename(tmp_path / "elsewhere"))
    assert len(publish("lab/logs")) == 2 == reader_gets("lab/logs")
    assert not any("private" in path for path in hub.repositories["our-lab/lab"])


@pytest.mark.parametrize("is_built", [False, True])
def test_a_download_of_only_the_leaf_namespace_is_refused_with_the_remedy(is_built, hub, store, monkeypatch):
    if is_built:
        build("point-robot", namespace="lab/logs", **SMALL | {"max_tasks": 1})
    else:
        save("lab/logs/train/a-v0")
        amend(store / "lab/logs/namespace_metadata.json", varies="reward")
    names = publish("lab/logs")
    shutil.rmtree(store / "lab")
    with monkeypatch.context() as patch:  # as on Windows, where Minari splits a namespace at backslashes
        patch.setattr(minari.namespace, "namespace_hierarchy", lambda namespace: [namespace])
        for name in names:
            minari.load_dataset(name, download=True)
    with pytest.raises(UsageError, match=r"lacks its own namespace_metadata\.json.*Windows") as refusal:
        load("lab/logs")
    exec(str(refusal.value).rpartition(": ")[2])
    assert len(load("lab/logs").dataset_ids) == 1 and storage.namespace_metadata("lab/logs")["varies"] == "reward"


@pytest.mark.parametrize("keeps_the_old", [False, True])
def test_a_new_version_is_published_beside_the_old(keeps_the_old, hub, store, monkeypatch):
    def published():
        return publish(build("point-robot", namespace="points/small", **SMALL | {"max_tasks": 1}))

    old = published()
    if not keeps_the_old:
        shutil.rmtree(store / "points")
    monkeypatch.setitem(orders.DATA_VERSIONS, "point-robot", orders.Order("point-robot").version + 1)
    new = published()
    theirs = json.loads(hub.repositories["our-lab/points"]["small/namespace_metadata.json"])
    assert (sorted(theirs["tasks"]), storage.superseded(theirs)) == (new, set(old)) and len({*old, *new}) == 6
    assert published() == []


@pytest.mark.parametrize("accepted", [2, 10])  # a namespace listed without its file; a dataset uploaded but not listed
def test_what_minaris_own_upload_left_half_done_is_finished(accepted, hub, store, reader_gets):
    build("point-robot", namespace="points/small", **SMALL | {"max_tasks": 1})
    cloud, hub.commits_allowed = get_cloud_storage(REMOTE, TOKEN), accepted
    with pytest.raises(Exception, match="rate limit"):
        for namespace in ("points", "points/small", "points/small/id", "points/small/train", "points/small/val"):
            cloud.upload_namespace(namespace)
        cloud.upload_dataset("points/small/id/task00-v1")
    hub.commits_allowed += 2
    assert len(publish("points/small")) == 3 == reader_gets("points/small")


def test_a_commit_in_between_is_not_dropped_from_the_index(hub, store):
    build("point-robot", namespace="points/small", **SMALL)
    index = json.dumps({"datasets": ["points/other-v0"], "description": "Theirs."}).encode()
    hub.before_commit = lambda: hub.repositories["our-lab/points"].setdefault("namespace_metadata.json", index)
    with pytest.raises(UsageError, match="repeat"):
        publish("points/small")
    publish("points/small")
    index = json.loads(hub.repositories["our-lab/points"]["namespace_metadata.json"])
    assert len(index["datasets"]) == 7 and index["description"] == "Theirs."


@pytest.mark.parametrize("split", ["train", "id"])
def test_other_numbers_under_a_published_id_are_refused_and_new_ids_are_added(split, hub, store):
    save(name := f"lab/logs/{split}/a-v0")
    publish("lab/logs")
    save(f"lab/logs/{split}/b-v0")
    assert publish("lab/logs") == [f"lab/logs/{split}/b-v0"]
    minari.delete_dataset(name)
    save(name, episodes=[episode(pendulum(), seed) for seed in (7, 8)])
    with pytest.raises(UsageError, match="a-v0, and ids never change"):
        publish("lab/logs")
    assert hub.commits == 4


def test_plain_minari_downloads_what_publish_uploaded(hub, python, store, tmp_path):  # 12
    def person(name, **extra):
        home = str(tmp_path / name)
        settings = {
            "HF_ENDPOINT": hub.url,
            "HF_HOME": home,
            "HF_HUB_CACHE": home,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        quiet = {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
        return settings | quiet | {"MINARI_REMOTE": "hf://our-lab", "HF_TOKEN": ""} | extra

    def command(token):
        return python(
            "-m", "contextual_envs", "publish", "points/small", check=False, **person("author", HF_TOKEN=token)
        )

    small = {"max_tasks": 1, "namespace": "points/small", "workers": 1, "overwrite": True}
    build("point-robot", episodes=3, **small)
    refusal = command("wrong").stderr
    assert "token" in refusal and "Traceback" not in refusal and not hub.repositories
    done = command(TOKEN)
    assert "Uploaded 3 datasets" in done.stdout, done.stderr
    assert "Uploaded 0 datasets" in command(TOKEN).stdout

    program = """
import minari
data = minari.load_dataset("points/small/train/task00-v1", download=True)
for name in minari.namespace.get_namespace_metadata("points/small")["tasks"]:
    minari.load_dataset(name, download=True)
from contextual_envs.datasets.verification import verify
print(data[2].rewards.sum(), verify("points/small").faults, verify("points/small").replayed)
"""
    said = python("-c", program, **person("reader", MINARI_DATASETS_PATH=str(tmp_path / "theirs"))).stdout
    assert said.splitlines()[-1] == f"{minari.load_dataset('points/small/train/task00-v1')[2].rewards.sum()!s} {{}} 9"

    build("point-robot", episodes=4, **small)
    assert "ids never change" in command(TOKEN).stderr
