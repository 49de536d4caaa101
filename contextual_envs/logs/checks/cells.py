"""Numbers in a log that are no readings."""

import numpy as np

from contextual_envs.logs.formats.source import Source
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.table import LARGEST

ERROR_CODES = (-999, -999.9, -9999, -99999)  # what loggers write for a reading that failed


def check(source: Source, columns: dict[str, list[str]], numbers: np.ndarray, notes: Notes) -> None:
    """`numbers` has the rewards, observations and actions side by side."""
    if not source.is_table:
        return
    names = columns["rewards"] + columns["observations"]
    if (
        kind := "sum"
        if _ends_in_totals(numbers[:, : len(names)])
        else "average"
        if _ends_in_averages(numbers)
        else None
    ):
        raise source.error(names[0], len(numbers) - 1, f"which is the {kind} of the rows above. Remove that row.")
    for name, values in zip(names, numbers.T, strict=False):
        is_code = np.isin(values, ERROR_CODES)
        if is_code.any() and not (values[~is_code] < max(ERROR_CODES) / 2).any():
            notes.say(
                f"{source.place}, column {name!r}, row {source.row_numbers[is_code.argmax()]}",
                "Values like -999 are kept as readings ({} in all). If they mark failed ones, empty those cells.",
                is_code.sum(),
            )


def _ends_in_totals(numbers: np.ndarray) -> bool:
    """A spreadsheet's last row often sums the others."""
    is_sum = np.isclose(numbers[-1], numbers[:-1].sum(axis=0), rtol=1e-3, atol=0)
    return bool(np.count_nonzero(numbers[:, 0]) > 3 and is_sum[0] and (is_sum | np.isnan(numbers[-1])).all())


def _ends_in_averages(numbers: np.ndarray) -> bool:
    """Or it averages them. A real step is hardly ever so near the mean in every column that varies."""
    varying = 0
    for values in numbers.T if len(numbers) >= 10 else ():
        if len(above := values[:-1][np.abs(values[:-1]) <= LARGEST]):
            before_last, last = np.abs(values[-2:] - above.mean()) <= 0.01 * above.std() + 1e-9 * abs(above[0])
            if not last:
                return False
            varying += not before_last  # a system at rest stays near its mean
    return varying >= 3
