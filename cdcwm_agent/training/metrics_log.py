"""metrics.jsonl, its TensorBoard copy and the learning-curve picture."""

import io
import json
import time
from collections.abc import Sequence
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from cdcwm_agent.runs.folder import RunFolder
from contextual_envs.plumbing import files

EVENTS = "events.out.tfevents"


class MetricsLog:
    """One JSON line per interval. `update` counts across all phases."""

    def __init__(self, folder: RunFolder, records: Sequence[dict[str, Any]]) -> None:
        """Both files start again from the checkpoint's `records`, whatever a kill left in them."""
        self._folder, self.records = folder, list(records)
        files.write_whole(folder.metrics, _lines(records))
        for earlier in folder.path.glob(f"{EVENTS}.*"):
            earlier.unlink()
        # An open TensorBoard follows a new name, and not a file that has become shorter.
        self._events = folder.path / f"{EVENTS}.{time.time():.3f}"
        self._events.write_bytes(_events(records))

    def add(self, record: dict[str, Any]) -> None:
        self.records.append(record)
        for path, contents in ((self._folder.metrics, _lines([record])), (self._events, _events([record]))):
            with path.open("ab") as file:
                file.write(contents)

    def draw(self, title: str) -> None:
        from matplotlib.figure import Figure

        names = dict.fromkeys(name for record in self.records for name in record)
        panels = [name for end in ("_return", "loss") for name in names if name.endswith(end)] or ["seconds"]
        columns = min(len(panels), 4)
        rows = -(-len(panels) // columns)
        figure = Figure(figsize=(3.2 * columns, 2.5 * rows + 0.4))
        figure.subplots_adjust(
            left=0.25 / columns, right=0.98, bottom=0.2 / rows, top=1 - 0.25 / rows, hspace=0.55, wspace=0.3
        )
        figure.suptitle(title, parse_math=False)
        for index, name in enumerate(panels, start=1):
            axes = figure.add_subplot(rows, columns, index, xlabel="updates", title=name.replace("_", " "))
            points = [(record["update"], record[name]) for record in self.records if name in record]
            axes.plot(*zip(*points, strict=True), marker="o" if len(points) < 30 else None)
            axes.locator_params(nbins=4)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=90)
        files.write_whole(self._folder.curve, picture.getvalue())


def _lines(records: Sequence[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def _events(records: Sequence[dict[str, Any]]) -> bytes:
    """TensorBoard's own writer has a thread and a buffer, which lose events to a kill and hide a full disk."""
    writer = RecordWriter(buffer := io.BytesIO())
    for record in records:
        scalars = [Summary.Value(tag=name, simple_value=each) for name, each in record.items() if type(each) is float]
        event = Event(wall_time=time.time(), step=record["update"], summary=Summary(value=scalars))
        writer.write(event.SerializeToString())
    return buffer.getvalue()
