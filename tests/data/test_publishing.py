import threading

import minari
import pytest
from loopback_hub import TOKEN, Hub

from contextual_envs.datasets import build


@pytest.fixture
def hub():
    with Hub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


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

    def publish(token):
        return python(
            "-m", "contextual_envs", "publish", "points/small", check=False, **person("author", HF_TOKEN=token)
        )

    small = {"max_tasks": 1, "namespace": "points/small", "workers": 1, "overwrite": True}
    build("point-robot", episodes=3, **small)
    refusal = publish("wrong").stderr
    assert "token" in refusal and "Traceback" not in refusal and not hub.repositories
    done = publish(TOKEN)
    assert "Uploaded 3 datasets" in done.stdout, done.stderr
    assert "Uploaded 0 datasets" in publish(TOKEN).stdout

    program = """
import minari
data = minari.load_dataset("points/small/train/task00-v0", download=True)
for name in minari.namespace.get_namespace_metadata("points/small")["tasks"]:
    minari.load_dataset(name, download=True)
from contextual_envs.datasets.verifying import verify
print(data[2].rewards.sum(), verify("points/small").faults, verify("points/small").replayed)
"""
    said = python("-c", program, **person("reader", MINARI_DATASETS_PATH=str(tmp_path / "theirs"))).stdout
    assert said.splitlines()[-1] == f"{minari.load_dataset('points/small/train/task00-v0')[2].rewards.sum()!s} {{}} 9"

    build("point-robot", episodes=4, **small)
    assert "ids never change" in publish(TOKEN).stderr
