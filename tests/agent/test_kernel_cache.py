"""Compiled kernels are kept on disk, and nothing that happens to those files can spoil a run."""

import pytest

from cdcwm_agent.runtime.cpu import cache


def doubled(x):
    return 2 * x


def is_loaded(x=3):
    kernel = cache.compiled(doubled)
    assert repr(kernel(x)) == repr(2 * x)
    return bool(kernel._cache_hits)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "contextual-envs" / "kernels"


def test_a_kernel_is_compiled_again_only_for_other_types_or_other_source(monkeypatch):
    assert [is_loaded(x) for x in (3, 3, 0.25, 0.25, 3)] == [False, True, False, True, True]
    monkeypatch.setattr(cache, "SOURCES", "edited")
    assert not is_loaded()


@pytest.mark.parametrize("damage", [lambda code: b"", lambda code: code[:-99], lambda code: code[:-99] + bytes(99)])
def test_a_damaged_file_is_replaced(damage, folder):
    is_loaded()
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [is_loaded(), is_loaded()] == [False, True]


def test_kernels_run_where_nothing_can_be_written(folder):
    folder.parent.touch()
    assert [is_loaded(), is_loaded()] == [False, False]
