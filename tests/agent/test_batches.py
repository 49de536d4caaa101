"""What updates can ask for, and what the runtime tells a method of its episodes."""

import gc
import types

import minari
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from toys import labelled_store

from cdcwm_agent import UsageError
from cdcwm_agent.data.batches import Batch, Histories, Labelled, SupportAndQuery, Tasks, WholeEpisodes
from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.data.identity import checksum
from cdcwm_agent.data.store import Store
from cdcwm_agent.methods import METHODS
from cdcwm_agent.runs.config import configure
from cdcwm_agent.training import method_inputs
from cdcwm_agent.updates import Update, run_step
from contextual_envs.datasets import build

LABELS = "privileged_expert_action"
LENGTHS_BY_TASK = st.lists(st.lists(st.integers(1, 6), min_size=1, max_size=4), min_size=1, max_size=3)
quickly = settings(derandomize=True, deadline=None, max_examples=40)


def drawn(request, lengths_by_task):
    """The store, the tasks, and what the request gives for them."""
    torch.manual_seed(0)
    tasks = [task for task, lengths in enumerate(lengths_by_task) for _ in lengths]
    data = labelled_store([length for lengths in lengths_by_task for length in lengths], tasks)
    data.columns = {"doubled": (2 * data.observations).to(torch.int16)}
    batch = Batch(tasks=data.draw_tasks(12), fixed_shapes=True)
    return data, batch.tasks.tolist(), request(data, batch)


def steps_of(data, episodes):
    return [[data.episode_tasks[each].item(), each, step] for each in episodes for step in range(data.lengths[each])]


@quickly
@given(LENGTHS_BY_TASK, st.integers(1, 12))
def test_a_history_is_a_stretch_of_one_tasks_log(lengths_by_task, length):
    data, tasks, (windows, times) = drawn(Histories(length), lengths_by_task)
    assert windows.valid.shape == times.shape == (length, len(tasks))
    for column, task in enumerate(tasks):
        log = steps_of(data, (data.episode_tasks == task).nonzero().flatten().tolist())
        seen = windows.steps.observations[windows.valid[:, column], column].tolist()
        assert len(seen) == min(length, len(log)) and seen == log[log.index(seen[0]) :][:length]
    assert (times == windows.steps.observations[..., 2]).all()


def test_histories_start_anywhere_that_they_fit():
    data = labelled_store([2, 3], [0, 0])
    torch.manual_seed(0)
    starts = Histories(3)(data, Batch(tasks=torch.zeros(99, dtype=torch.long))).windows.steps.observations[0]
    assert starts.unique(dim=0).tolist() == steps_of(data, [0, 1])[:3]


@quickly
@given(LENGTHS_BY_TASK)
def test_whole_episodes_have_one_shape(lengths_by_task):
    data, tasks, windows = drawn(WholeEpisodes(2), lengths_by_task)
    assert windows.valid.shape == (2 * data.longest, len(tasks))
    for column, task in enumerate(tasks):
        seen = windows.steps.observations[windows.valid[:, column], column].long().tolist()
        assert seen == steps_of(data, [seen[0][1], seen[-1][1]]) and seen[0][0] == seen[-1][0] == task


@quickly
@given(LENGTHS_BY_TASK)
def test_support_and_query_come_from_two_episodes_of_one_task(lengths_by_task):
    _, tasks, (support, query) = drawn(SupportAndQuery(3, 5), lengths_by_task)
    assert support.rewards.shape == (len(tasks), 3) and query.rewards.shape == (len(tasks), 5)
    for task, *sets in zip(tasks, support.observations, query.observations, strict=True):
        (first,), (second,) = (each[:, :2].unique(dim=0).tolist() for each in sets)
        assert first[0] == second[0] == task and (first != second) == (len(lengths_by_task[task]) > 1)


@quickly
@given(LENGTHS_BY_TASK)
def test_a_label_belongs_to_its_transitions_first_observation(lengths_by_task):
    _, _, (transitions, columns) = drawn(Labelled(4), lengths_by_task)
    assert columns["doubled"].dtype == torch.int16 and (columns["doubled"] == 2 * transitions.observations).all()


def test_a_name_is_drawn_once_in_a_step_and_means_one_request():
    data, seen = labelled_store([2, 3], [0, 1]), []

    def look(batch):
        seen.append(batch.tasks)

    run_step([Update(look, tasks=Tasks(9)), Update(look, tasks=Tasks(9))], data)
    assert seen[0] is seen[1]
    with pytest.raises(ValueError, match="look wants another `tasks`"):
        run_step([Update(look, tasks=Tasks(9)), Update(look, tasks=Tasks(8))], data)


def prepared(namespace, **declared):
    benchmark = open_benchmark(namespace)
    raw = Store.load(benchmark.tasks("train"), benchmark.spaces)
    method = configure(namespace, "focal", "smoke").make_method(raw.problem(False))
    method.__class__ = type("Mine", (METHODS["focal"],), declared)
    return method_inputs.in_its_units(method, benchmark, raw)


def test_labels_and_task_parameters_reach_only_a_privileged_method(store):
    namespace = build("point-robot", episodes=3, max_tasks=2, labels=True, namespace="my/points", workers=1)
    datasets = open_benchmark(namespace).tasks("train")
    for dataset in datasets:
        notes = [{"context": "the goal", "goal_x": 1.0, "operator": f"shift {n}"} for n in range(3)]
        dataset.storage.update_episode_metadata(notes)
        dataset.storage.update_metadata({"sha256": checksum(dataset)})
    episodes = [episode for dataset in datasets for episode in minari.load_dataset(dataset.id)]

    plain, told = prepared(namespace), prepared(namespace, privileged=True, columns=(LABELS,))
    assert [each["operator"] for each in plain.metadata] == ["shift 0", "shift 1", "shift 2"] * 2
    assert not plain.columns and not any({"context", "goal_x"} & each.keys() for each in plain.metadata)
    assert all(each["context"] == "the goal" for each in told.metadata)
    np.testing.assert_array_equal(told.columns[LABELS], np.concatenate([episode.infos[LABELS] for episode in episodes]))
    with pytest.raises(UsageError, match="privileged = True"):
        prepared(namespace, columns=(LABELS,))
    with pytest.raises(UsageError, match="lacks the column 'advice'"):
        prepared(namespace, privileged=True, columns=("advice",))


def test_nothing_that_a_method_holds_leads_to_a_dataset_or_a_goal(store):
    data = prepared(build("point-robot", episodes=2, max_tasks=2, namespace="my/points", workers=1))
    assert len(data.metadata) == 4
    reached, pending = {}, [data]
    while pending:
        if id(each := pending.pop()) not in reached and not isinstance(each, type | types.ModuleType):
            reached[id(each)] = each
            pending += each.__closure__ or () if isinstance(each, types.FunctionType) else gc.get_referents(each)
    assert id(data.lengths) in reached
    for each in reached.values():
        assert not type(each).__module__.startswith(("minari", "gymnasium"))
        assert not (isinstance(each, dict) and "goal_x" in each)


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_an_experts_labels_are_scaled_as_the_actions_are(store):
    last, actions = np.arange(3) == 2, np.float32([[10], [20], [25]])
    labels = {LABELS: np.float32([[30], [15], [20], [20]])}
    episode = EpisodeBuffer(None, None, None, np.zeros((4, 1), np.float32), actions, np.zeros(3), last, last, labels)
    spaces = {"observation_space": Box(-1, 1, (1,)), "action_space": Box(10, 30, (1,))}
    minari.create_dataset_from_buffers("lab/valves/train/a-v0", [episode], **spaces)
    benchmark = open_benchmark("lab/valves")
    raw = Store.load(benchmark.tasks("train"), benchmark.spaces)
    method = configure(method="dpt", preset="smoke").make_method(raw.problem(False))
    assert method_inputs.in_its_units(method, benchmark, raw).columns[LABELS].ravel().tolist() == [1, -0.5, 0, 0]
