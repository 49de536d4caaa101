"""What cannot fit is refused at once."""

import json
import shutil
import sys

import pytest

from cdcwm_agent import train
from contextual_envs.__main__ import main
from contextual_envs.datasets import build, descriptions, load, storage
from contextual_envs.registry import family

linux = pytest.mark.skipif(sys.platform != "linux", reason="memory limits are read on Linux only")


def claim_steps(store, steps):
    build("point-robot", episodes=1, max_tasks=1, namespace="my/points", workers=1)
    file = store / "my/points/train/task00-v1/data/metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"total_steps": steps}))


@pytest.mark.parametrize(
    "command, message",
    [
        ("build point-robot --episodes 1000001 --namespace my/huge", "at most 1,000,000 per task"),
        ("build point-robot --namespace ../up", "cannot be a namespace"),
        ("build point-robot --namespace /etc/mine", "cannot be a namespace"),
        ("build ../up:mine", "not a module's name"),
        ("teach point-robot --out .", "is a folder"),
        ("collect point-robot --episodes 2000000 --namespace my/huge", "above 1,000,000"),
    ],
)
def test_sizes_and_names_beyond_reason(command, message, store):
    with pytest.raises(ValueError, match=message):
        main(command.split())
    assert not list(store.glob("*"))


@pytest.mark.parametrize("name", ["point-robot", "cheetah-ls"])
def test_the_estimate_of_a_dataset_is_near_its_size(name, store):
    build(name, "random", episodes=10, max_tasks=1, namespace="my/sized", workers=1)
    size = next(store.glob(f"my/sized/train/task00-v*/data/{storage.DATA_FILE}")).stat().st_size
    assert 0.8 * size < descriptions.dataset_bytes(family(name), 10) < 1.25 * size


def test_a_disk_too_small(store, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    for arguments in ("build cheetah-ls", "collect cheetah-ls"):
        with pytest.raises(ValueError, match=r"about [\d.]+ .B of disk, and .* has 1.0 kB free"):
            main(arguments.split())
    assert not (store / "contextual").exists()


def test_data_too_large_for_memory(store):
    claim_steps(store, 10**15)
    with pytest.raises(MemoryError):
        load("my/points")
    with pytest.raises(ValueError, match=r"needs about [\d.]+ PB of memory"):
        train.main("--benchmark my/points --preset smoke".split())


@linux
def test_under_a_cap_on_address_space(store, python):
    claim_steps(store, 150_000_000)
    program = """
import resource
from cdcwm_agent import command_line, train
from contextual_envs.__main__ import main
from contextual_envs.plumbing import exits
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 10**9
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for command, arguments in (
    (train.main, "--benchmark my/points --preset smoke"),
    (train.main, "--benchmark point-robot --preset smoke --model.width-scale 10000"),
    (main, "collect point-robot --width 5000 --namespace my/huge"),
):
    try:
        with exits.short_errors(ValueError):
            command(arguments.split())
    except SystemExit as stop:
        print(stop.code)
"""
    assert [line[:21] for line in python("-c", program).stdout.splitlines()] == ["error: Out of memory."] * 3


@pytest.mark.parametrize("tasks", [["my/points/../../elsewhere-v0"], ["/etc/train/a-v0"], "all", [3]])
def test_a_namespace_cannot_point_outside_itself(tasks, store):
    claim_steps(store, 20)
    (store / "my/points/namespace_metadata.json").write_text(json.dumps({"tasks": tasks}))
    for use in (lambda: train.main("--benchmark my/points".split()), lambda: main(["verify", "my/points"])):
        with pytest.raises(ValueError, match="ids under my/points/"):
            use()
