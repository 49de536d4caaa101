"""The CPU time and peak memory of `import` on CSV logs: python perf/importing.py"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import tyro

OBSERVATIONS, EPISODE = ["a", "b", "c", "d"], 1000


def write_log(path: Path, rows: int, seed: int) -> None:
    rng, steps = np.random.default_rng(seed), np.arange(rows)
    walks = rng.normal(size=(len(OBSERVATIONS), rows // EPISODE, EPISODE)).cumsum(axis=2).reshape(-1, rows)
    columns = dict(zip(OBSERVATIONS, walks, strict=True)) | {"u": rng.random(rows), "r": rng.normal(size=rows)}
    columns = {name: values.round(6) for name, values in columns.items()}
    pyarrow.csv.write_csv(pa.table({"episode": steps // EPISODE, "step": steps % EPISODE} | columns), path)


def measure(logs: Path, store: Path) -> resource.struct_rusage:
    flags = f"--namespace my/logs --observations {' '.join(OBSERVATIONS)} --actions u:0:1 --reward r --episode episode"
    command = [sys.executable, "-m", "contextual_envs", "import", str(logs), *flags.split()]
    process = subprocess.Popen(
        command, env=os.environ | {"MINARI_DATASETS_PATH": str(store)}, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("The import failed.")
    return usage


def main(files: tuple[int, ...] = (2, 20), rows: int = 500_000) -> None:
    """Args:
    files: The numbers of files to try, in rising order.
    rows: In each file.
    """
    with tempfile.TemporaryDirectory() as folder:
        (logs := Path(folder, "logs")).mkdir()
        for count in files:
            for unit in range(len(list(logs.iterdir())), count):
                write_log(logs / f"unit{unit}.csv", rows, unit)
            usage, size = measure(logs, Path(folder, f"store{count}")), sum(p.stat().st_size for p in logs.iterdir())
            print(
                f"{count} files, {count * rows:,} rows, {size / 1e6:.0f} MB: {usage.ru_utime + usage.ru_stime:.1f} CPU "
                f"seconds, {usage.ru_maxrss * 1024 / 1e6:.0f} MB at the peak"  # Linux counts KiB
            )


if __name__ == "__main__":
    tyro.cli(main)
