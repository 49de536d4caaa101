"""metrics.jsonl, its TensorBoard copy and the learning-curve picture."""

import io
import json
from typing import Any

from cdcwm_agent.training.run_folder import RunFolder


class MetricsLog:
    """One JSON line per interval. `update` counts across all phases."""

    def __init__(self, folder: RunFolder, keep_lines: int) -> None:
        """Lines beyond `keep_lines` came after the checkpoint, and are about to be written again."""
        from torch.utils.tensorboard import SummaryWriter  # slow to import

        self._folder = folder
        lines = folder.metrics.read_bytes().splitlines(keepends=True)[:keep_lines] if folder.metrics.exists() else []
        folder.write(folder.metrics, b"".join(lines))
        self.records: list[dict[str, Any]] = [json.loads(line) for line in lines]
        resumed_at = self.records[-1]["update"] + 1 if self.records else 0
        self._board = SummaryWriter(str(folder.path), purge_step=resumed_at)

    def add(self, record: dict[str, Any]) -> None:
        self.records.append(record)
        with self._folder.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
        for name, value in record.items():
            if isinstance(value, float):
                self._board.add_scalar(name, value, record["update"])

    def close(self) -> None:
        self._board.close()

    def draw(self, title: str) -> None:
        from matplotlib.figure import Figure

        names = dict.fromkeys(name for record in self.records for name in record)
        panels = [name for name in names if name.endswith("_return")] + [
            name for name in names if name.endswith("_loss")
        ]
        columns = min(len(panels), 4)
        rows = -(-len(panels) // columns)
        figure = Figure(figsize=(3.2 * columns, 2.5 * rows + 0.4))
        figure.subplots_adjust(
            left=0.25 / columns, right=0.98, bottom=0.2 / rows, top=1 - 0.25 / rows, hspace=0.55, wspace=0.3
        )
        figure.suptitle(title)
        for index, name in enumerate(panels, start=1):
            axes = figure.add_subplot(rows, columns, index, xlabel="updates", title=name.replace("_", " "))
            points = [(record["update"], record[name]) for record in self.records if name in record]
            axes.plot(*zip(*points, strict=True), marker="o" if len(points) < 30 else None)
            axes.locator_params(nbins=4)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=90)
        self._folder.write(self._folder.curve, picture.getvalue())
