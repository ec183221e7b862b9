"""Which rows of a replay buffer share a segment, kept up to date as rows are written."""

from collections.abc import Callable

import torch
from torch import Tensor

__all__: list[str] = []

MEAN_ROWS = 256  # The most rows that `mean` reads for one anchor.


class SegmentIndex:
    """Lists each segment's rows side by side in one table, wherever they lie in the buffer.

    A draw is two look-ups on the buffer's device. A write lists the segments that it touches
    again at the table's end, so its cost follows their length and not the buffer's; a full table
    is compacted. Rows are listed in ascending order, which makes a draw depend on the buffer's
    content alone, not on the order of past writes or the values of the ids.

    Args:
        ids: [rows], the segment id of rows 0, 1, 2...
        capacity: the most rows that the buffer will hold.
    """

    def __init__(self, ids: Tensor, capacity: int) -> None:
        self.capacity = capacity
        self._ids = ids.new_empty(capacity, dtype=torch.int64)
        self._ids[: len(ids)] = ids
        self._rows = len(ids)
        self._table = self._ids.new_empty(2 * capacity)
        self._span_of_row = self._ids.new_empty(capacity, 2)  # start and length in the table
        self._place_of_row = self._ids.new_empty(capacity)
        self._span_of_id: dict[int, tuple[int, int]] = {}
        self._end = self._longest = 0
        self._compact()

    @property
    def ids(self) -> Tensor:
        return self._ids[: self._rows]

    def write(self, rows: Tensor, ids: Tensor) -> None:
        """Records that `rows` now hold `ids`. New rows must follow on from the last one."""
        touched = {*ids.tolist(), *self._ids[rows[rows < self._rows]].tolist()}
        self._ids[rows] = ids.long()
        self._rows = max(self._rows, int(rows.max()) + 1)
        spans = [self._span_of_id.pop(id_) for id_ in touched if id_ in self._span_of_id]
        members = torch.cat([rows, *(self._table[at : at + n] for at, n in spans)]).unique()
        if self._end + len(members) > len(self._table):
            self._compact()
        else:
            self._append(members)

    def add_row(self, id_: int) -> bool:
        """`write` for one new row, in a fifth of the time, if its segment is new or listed last."""
        row, end = self._rows, self._end
        start, length = self._span_of_id.get(id_, (end, 0))
        if start + length != end or end == len(self._table):
            return False
        self._ids[row], self._table[end], self._place_of_row[row] = id_, row, end
        self._span_of_row[row, 0] = start
        self._span_of_row[self._table[start : end + 1], 1] = length + 1
        self._span_of_id[id_] = start, length + 1
        self._rows, self._end, self._longest = row + 1, end + 1, max(self._longest, length + 1)
        return True

    def lengths(self, rows: Tensor) -> Tensor:
        """How many rows the buffer holds of each row's segment."""
        return self._span_of_row[rows, 1]

    def draw(self, rows: Tensor, generator: torch.Generator) -> Tensor:
        """For each row, one drawn uniformly from its segment, itself included."""
        start, length = self._span_of_row[rows].unbind(-1)
        noise = torch.randint(2**62, rows.shape, generator=generator)
        return self._table[start + noise.to(rows.device, non_blocking=True) % length]

    def mean(self, value_of: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """For each row, the mean of `value_of` over the rows of its segment.

        A segment of more than `MEAN_ROWS` is dealt like cards into hands of at most that many,
        and the mean is over the row's own hand. Hands do not overlap, so dividing by it undoes a
        bias in proportion to `value_of` exactly, as dividing by the whole segment's would.
        """
        start, length = self._span_of_row[rows][..., None].unbind(-2)
        hands = (length - 1) // MEAN_ROWS + 1
        first = (self._place_of_row[rows][..., None] - start) % hands
        last = (length - 1 - first) // hands
        # Padded to a bound that the host knows, so that it need not ask the device.
        offset = torch.arange(min(self._longest, MEAN_ROWS), device=rows.device)
        values = value_of(self._table.take(start + first + offset.minimum(last) * hands))
        # cumsum adds in order, so the result does not depend on the padding, down to the bit.
        return (values.cumsum(-1).gather(-1, last) / (last + 1))[..., 0]

    def _compact(self) -> None:
        self._end = self._longest = 0
        self._span_of_id.clear()
        self._append(torch.arange(self._rows, device=self._ids.device))

    def _append(self, rows: Tensor) -> None:
        """Lists whole segments, given all their rows in ascending order."""
        sorted_ids, order = self._ids[rows].sort(stable=True)
        rows = rows[order]
        ids, segment, lengths = sorted_ids.unique_consecutive(
            return_inverse=True, return_counts=True
        )
        starts = self._end + lengths.cumsum(0) - lengths
        self._table[self._end : self._end + len(rows)] = rows
        self._place_of_row[rows] = self._end + torch.arange(len(rows), device=rows.device)
        self._end += len(rows)
        self._span_of_row[rows] = torch.stack([starts, lengths], 1)[segment]
        counts = lengths.tolist()
        self._longest = max(self._longest, max(counts))
        spans = zip(starts.tolist(), counts, strict=True)
        self._span_of_id.update(zip(ids.tolist(), spans, strict=True))
