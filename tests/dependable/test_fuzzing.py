"""Whatever a file holds, reading it gives a sound result or a refusal of a line or two."""

import contextlib
import io
import json
import shutil
from collections import Counter
from pathlib import Path

import h5py
import minari
import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import cdcwm_agent
import contextual_envs
from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.data.store import Store
from cdcwm_agent.experiments import sweep_file
from cdcwm_agent.experiments.plan import Plan
from contextual_envs.datasets.verification import verify
from contextual_envs.logs import formats, roles
from contextual_envs.logs.formats import authors
from contextual_envs.logs.importer import import_benchmark
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.options import Options
from contextual_envs.teachers.recipe import Recipe

FIXTURES = Path(__file__).parents[1] / "formats" / "v1"
SWEEP = """# Größe
benchmarks = ["point-robot"]
methods = ["cdcwm"]
seeds = [0]
preset = "smoke"
out = "runs/my größe"
[variants."weiß"]
steps = 9
"""
fuzz = settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
scalars = st.sampled_from(
    [0, 1, -1, 2**64, 10**400, 0.5, float("nan"), float("inf"), True, "", "cdcwm", "../x", "a\nb"]
)
values = st.recursive(
    scalars | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "family", "steps"]), inner),
    max_leaves=4,
)


@contextlib.contextmanager
def sound_or_refused(outcomes=None):
    """`outcomes` counts each, since refusing everything would pass otherwise."""
    outcomes = Counter() if outcomes is None else outcomes
    try:
        yield
    except (cdcwm_agent.UsageError, contextual_envs.UsageError) as refusal:
        assert len(str(refusal).splitlines()) <= 2
        outcomes["refused"] += 1
    else:
        outcomes["sound"] += 1


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return str(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


@st.composite
def mangled(draw, sound):
    """Cut short, or with a few bytes changed."""
    contents = bytearray(sound)
    for _ in range(draw(st.integers(1, 3))):
        contents[draw(st.integers(0, len(sound) - 1))] = draw(st.integers(0, 255))
    return bytes(contents[: draw(st.none() | st.integers(0, len(sound)))])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_sweep_as_editors_save_it(encoding, line_end):
    (file := Path("größer plan.toml")).write_text(SWEEP, "utf-8")
    clean = sweep_file.read(file)
    file.write_text(SWEEP.rstrip().replace(" = ", "\t=  "), encoding, newline=line_end)
    assert sweep_file.read(file) == clean and clean.out == Path("runs/my größe")


@pytest.mark.parametrize(
    "contents, line",
    [
        (SWEEP.encode("cp1252"), 1),
        (SWEEP.replace("Größe", "Size").encode("cp1252"), 6),
        (SWEEP.encode("utf-8-sig").replace("weiß".encode(), b"wei\xdf"), 7),
        (SWEEP.encode("utf-16")[:-1], 8),
    ],
)
def test_bytes_that_are_not_text_are_refused_with_their_line(contents, line):
    (file := Path("s.toml")).write_bytes(contents)
    for read in (sweep_file.read, Recipe.read):
        with pytest.raises(cdcwm_agent.UsageError, match=rf"s\.toml: Line {line} is not .* Save the file as UTF-8"):
            read(file)


KEYS = """benchmarks methods seeds preset out learner steps varies workers threads device model model.horizon
model.levels model.latent policy.hidden policy.discount scoring scoring.splits scoring.adaptation inference.planner
inference.model_fit grid grid.steps grid.learner grid.preset grid.model.horizon variants variants.a variants.a.method
variants.a.varies slurm slurm.setup slurm.minutes slurm.memory_gb collect collect.mine collect.mine.family
collect.mine.algorithm""".split()


@settings(fuzz, max_examples=600)
@given(st.dictionaries(st.sampled_from(KEYS), values, min_size=1, max_size=2))
def test_sweeps_with_any_values(changes):
    keys = {"benchmarks": ["point-robot"], "methods": ["cdcwm"], "seeds": [0], "preset": "smoke", "out": "here"}
    Path("s.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in (keys | changes).items()), "utf-8")
    with sound_or_refused():
        plan = Plan(sweep_file.read(Path("s.toml")))
        assert plan.runs and all(plan.out in run.folder.path.parents and ".." not in run.name for run in plan.runs)


@fuzz
@given(mangled(SWEEP.encode()) | mangled(SWEEP.encode("utf-16")))
def test_sweeps_with_any_bytes(contents):
    Path("s.toml").write_bytes(contents)
    with sound_or_refused():
        assert sweep_file.read(Path("s.toml")).entries


@fuzz
@given(st.sampled_from(list(vars(Recipe()))), values)
def test_recipes_with_any_values(key, value):
    Path("r.toml").write_text(f"{key} = {toml(value)}", "utf-8")
    with sound_or_refused():
        assert getattr(Recipe.read(Path("r.toml")), key) == value >= 0


def d4rl(rows=4):
    rng = np.random.default_rng(0)
    floats = {"observations": rng.normal(size=(rows, 2)), "actions": rng.random((rows, 1)), "rewards": rng.random(rows)}
    return floats | {"terminals": np.arange(rows) == 1, "timeouts": np.arange(rows) == rows - 1}


def saved(suffix, contents):
    buffer = io.BytesIO()
    if suffix == "npz":
        np.savez_compressed(buffer, **contents)
    elif suffix == "pth":
        torch.save(contents, buffer)
    else:
        with h5py.File(buffer, "w") as file:
            file.update(contents)
    return buffer.getvalue()


odd_arrays = arrays.arrays(
    st.sampled_from(["f2", "f4", ">f8", "i1", "u8", "?", "c8", "S2"]),
    st.sampled_from([(4,), (4, 1), (4, 2), (4, 2), (), (0,), (4, 0), (3, 2), (4, 2, 1)]),
)


def imported(store, suffix, contents):
    """The episodes that `import` makes of one file, which `verify` must find sound."""
    for folder in (store, "logs"):
        shutil.rmtree(folder, ignore_errors=True)
    Path("logs").mkdir()
    Path(f"logs/größe 1.{suffix}").write_bytes(saved(suffix, contents))
    import_benchmark("logs", "my/logs", report=lambda line: None)
    assert not verify("my/logs").faults
    return list(minari.load_dataset("my/logs/train/task00-v0"))


@settings(fuzz, max_examples=40)
@given(
    st.sampled_from(["npz", "h5"]),
    st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=3),
    st.sampled_from(["f2", "f4", ">f8"]),
    st.sampled_from(["?", "u1", "i8", "f4"]),
    st.sampled_from([(-1,), (-1, 1)]),
)
def test_sound_logs_in_any_types_are_imported_exactly(store, suffix, episodes, floats, flags, column):
    lengths, terminated = map(np.array, zip(*episodes, strict=True))
    rng, is_last = np.random.default_rng(0), np.isin(np.arange(1, lengths.sum() + 1), lengths.cumsum())
    seen = [rng.normal(size=(length + 1, 2)).astype("f2") for length in lengths]
    actions, rewards = (rng.uniform(-1, 1, (len(is_last), 1)).astype("f2") for _ in range(2))
    contents = {
        "observations": np.concatenate([each[:-1] for each in seen]).astype(floats),
        "next_observations": np.concatenate([each[1:] for each in seen]).astype(floats),
        "actions": actions.reshape(column).astype(floats),
        "rewards": rewards.reshape(column).astype(floats),
        "terminals": (is_last & terminated.repeat(lengths)).reshape(column).astype(flags),
        "timeouts": is_last.reshape(column).astype(flags),
    }
    found = imported(store, suffix, contents)
    np.testing.assert_equal([episode.observations for episode in found], seen)
    np.testing.assert_array_equal(np.concatenate([episode.actions for episode in found]), actions)
    np.testing.assert_array_equal(np.concatenate([episode.rewards for episode in found]), rewards[:, 0])
    assert [episode.terminations[-1] for episode in found] == terminated.tolist()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_imports_of_any_arrays(store):
    outcomes = Counter()

    @settings(fuzz, max_examples=170)
    @given(
        st.sampled_from(["npz", "h5"]),
        st.dictionaries(
            st.sampled_from([*d4rl(), "next_observations"]), odd_arrays | st.none(), min_size=1, max_size=2
        ),
    )
    def check(suffix, changes):
        contents = {key: value for key, value in (d4rl() | changes).items() if value is not None}
        with sound_or_refused(outcomes):
            # Every stored transition is a row of the file, and they are in its order.
            columns = [contents.get(key) for key in ("observations", "actions", "rewards")]
            found = imported(store, suffix, contents)
            rows = iter(np.column_stack([column.astype(np.float32) for column in columns]).tolist())
            for episode in found:
                for row in np.column_stack([episode.observations[:-1], episode.actions, episode.rewards]).tolist():
                    assert row in rows
            return
        assert not store.joinpath("my").exists()

    check()
    assert min(outcomes["sound"], outcomes["refused"]) >= 10


@pytest.mark.parametrize("suffix", ["npz", "h5", "pth"])
def test_imports_of_any_bytes(suffix):
    sound = saved(suffix, torch.zeros(4, 7) if suffix == "pth" else d4rl())
    file, outcomes = Path(f"a.{suffix}"), Counter()

    @fuzz
    @given(mangled(sound))
    def check(contents):
        file.write_bytes(contents)
        with sound_or_refused(outcomes):
            options = Options(folder=file)
            sources = authors.read(file, options, 2, 1) if suffix == "pth" else formats.read([file], options, Notes())
            ((_, table),) = (found for source in sources for found in roles.tables(source, Notes()))
            assert len(table.observations) == len(table.actions) == len(table.rewards) == len(table.ends)
            if suffix == "npz":  # its checksums cover every number
                np.testing.assert_array_equal(table.rewards, d4rl()["rewards"])

    check()
    assert min(outcomes["sound"], outcomes["refused"]) >= 5  # some bytes of every format do not matter


@pytest.mark.parametrize(
    "name",
    [
        "runs/focal/config.json",
        "store/fixture/points/train/task00-v0/data/metadata.json",
        "store/fixture/points/namespace_metadata.json",
    ],
)
@pytest.mark.filterwarnings("ignore:This run does not record the setting")  # rightly, where its settings are lost
def test_runs_and_datasets_with_any_value_lost_or_changed(name, store):
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)
    sound = json.loads(Path(name).read_text())
    spoilt = [sound | {key: value} for key in sound for value in (None, "x", [], -1, {"a": 1})]
    spoilt += [{key: value for key, value in sound.items() if key != lost} for lost in sound]
    for contents in (*spoilt, [], None):
        Path(name).write_text(json.dumps(contents))
        with sound_or_refused():
            if name.startswith("runs"):
                assert cdcwm_agent.load("runs/focal").act([0, 0]).shape == (2,)
            else:
                benchmark = open_benchmark("fixture/points")
                assert len(Store.load(benchmark.tasks("train"), benchmark.spaces).table) == 4 * 21
