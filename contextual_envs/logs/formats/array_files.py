"""Readers of .npz, HDF5, and a folder of .npy files. Nothing is unpickled."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from contextual_envs.logs.formats.arrays import Arrays, Stored
from contextual_envs.logs.formats.numbered_episodes import sources
from contextual_envs.logs.formats.source import readable
from contextual_envs.logs.options import Options


def npz(path: Path, options: Options) -> Iterator[Arrays]:
    with readable(path), np.load(path, allow_pickle=False) as file:
        sizes = {each.filename.removesuffix(".npy"): each.file_size for each in file.zip.infolist()}
        yield from sources(path, {key: Stored(size, partial(file.get, key)) for key, size in sizes.items()}, options)


def hdf5(path: Path, options: Options) -> Iterator[Arrays]:
    with readable(path), h5py.File(path) as file:
        keys: list[str] = []
        file.visit_links(keys.append)
        arrays = {str(key): each for key in keys if isinstance(each := file.get(key), h5py.Dataset)}
        yield from sources(path, {key: Stored.of(each) for key, each in arrays.items()}, options)


def npy_folder(path: Path, options: Options) -> Iterator[Arrays]:
    files = sorted(path.glob("[!.]*.npy"))
    yield from sources(
        path, {file.stem: Stored(file.stat().st_size, partial(np.load, file)) for file in files}, options
    )
