"""A partition of an image into regions, and which regions touch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_bpt_retrieval.engine.arrays import Doubles, Floats, Ints
from napari_bpt_retrieval.engine.kernels import kernel
from napari_bpt_retrieval.engine.tree.lazy import lazy

NO_REGION = -1


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """The shared boundaries of a partition's regions. Lengths count pixel sides."""

    ends: Ints  # (n_edges, 2)
    length: Doubles  # (n_edges,)
    contrast: Doubles  # (n_edges,), the gradient summed along the boundary
    border: Doubles  # (n_regions,), the outline that lies on the image's edge or on a gap

    def perimeter(self) -> Doubles:
        """Return each region's whole outline length."""
        shared = np.bincount(self.ends.ravel(), self.length.repeat(2), len(self.border))
        return np.asarray(shared + self.border, np.float64)

    def subset(self, kept: NDArray[np.bool_]) -> "RegionGraph":
        """Return the graph with only the `kept` edges."""
        return RegionGraph(self.ends[kept], self.length[kept], self.contrast[kept], self.border)


def linked_groups(ends: Ints, count: int) -> Ints:
    """Number the groups into which (n_edges, 2) links join `count` regions."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1], np.int32)


@dataclass(frozen=True, eq=False)
class Partition:
    """Regions numbered from 0; transparent pixels hold NO_REGION."""

    labels: Ints  # (rows, columns)
    count: int

    @lazy
    def area(self) -> Doubles:
        """Pixels per region."""
        lengths = self.runs[:, 3] - self.runs[:, 2]
        return np.bincount(self.runs[:, 0], lengths, self.count).astype(np.float64)

    @lazy
    def runs(self) -> Ints:
        """Each horizontal run of one region as (region, row, first column, end column)."""
        most = np.count_nonzero(self.labels[:, 1:] != self.labels[:, :-1]) + len(self.labels)
        runs = np.empty((most + 1, 4), np.int32)
        return runs[: _find_runs(self.labels, runs)]

    def sums(self, image: Floats, level: int = 0) -> Doubles:
        """Total each channel of (channels, rows, columns) by region: (count, channels).

        At `level` n, one pixel of `image` stands for a square of 2**n pixels a side.
        """
        sums = np.zeros((self.count, len(image)))
        _add_runs(self.runs, np.ascontiguousarray(image), level, sums)
        return sums

    def cover(self, mask: NDArray[np.bool_]) -> Doubles:
        """Count a mask's pixels in each region."""
        return self.sums(mask[None].astype(np.float32))[:, 0]

    def histograms(self, channel: Floats, low: float, high: float, n_bins: int) -> Floats:
        """Count each region's pixels in even bins; the end bins take what lies beyond."""
        counts = np.zeros((self.count, n_bins), np.float32)
        _count_levels(self.runs, channel, low, n_bins / (high - low), counts)
        return counts

    def means(self, image: Floats) -> Doubles:
        """Average each channel by region."""
        return self.sums(image) / self.area[:, None]

    def values(self, image: NDArray[np.integer]) -> Ints:
        """Return each region's value in an image that is constant on every region."""
        values = np.zeros(self.count, np.int32)
        values[self.runs[:, 0]] = image[self.runs[:, 1], self.runs[:, 2]]
        return values

    def relabel(self, new_label: NDArray[np.integer]) -> "Partition":
        """Give region i the label new_label[i]; the new labels run from 0 without gaps."""
        table = np.append(new_label, NO_REGION).astype(np.int32)
        return Partition(table.take(self.labels), int(table.max()) + 1)

    def only(self, kept: NDArray[np.bool_]) -> "Partition":
        """Return the `kept` regions alone, in order."""
        return self.relabel(np.where(kept, np.cumsum(kept) - 1, NO_REGION))

    def split(self, objects: NDArray[np.integer]) -> "Partition":
        """Cut regions along the outlines of `objects`; negative objects belong to no region."""
        labels = np.empty_like(self.labels)
        table = np.empty((self.labels.size + self.count, 2), np.int32)
        cuts = np.array(objects, np.int32, order="C")
        return Partition(labels, _split(self.labels, cuts, self.count, table, labels))

    def graph(self, gradient: Floats) -> RegionGraph:
        """Measure the boundaries between 4-adjacent regions."""
        # An edge begins at the end of a run, or where a run meets one in the next row.
        most = 3 * len(self.runs)
        ends, links = np.empty((most, 2), np.int32), np.empty(most, np.int32)
        measures, border = np.empty((most, 2)), np.zeros(self.count)
        heads = np.full(self.count, -1, np.int32)
        padded = np.pad(self.labels, 1, constant_values=NO_REGION)
        n = _find_edges(padded, gradient, heads, links, ends, measures, border)
        return RegionGraph(ends[:n].copy(), measures[:n, 0].copy(), measures[:n, 1].copy(), border)


def watershed_basins(image: Floats, gradient: Floats) -> Partition:
    """Let each pixel drain to the most alike of its lower neighbours in `gradient`.

    Choosing by likeness, not by slope, keeps a pixel on its own side of a sharp edge.
    """
    n_rows, n_columns = gradient.shape
    across = np.zeros((n_rows, n_columns + 1), np.float32)
    down = np.zeros((n_rows + 1, n_columns), np.float32)
    for channel in image:
        _add_squared_steps(channel, across, down)
    drain, labels = np.empty(gradient.size, np.int32), np.full(gradient.size, -1, np.int32)
    count = _drain(np.pad(gradient, 1, constant_values=np.inf), across, down, drain, labels)
    return Partition(labels.reshape(gradient.shape), count)


@kernel
def _add_squared_steps(channel: Floats, across: Floats, down: Floats) -> None:
    for y in range(len(channel)):
        above, row, sideways, upward = channel[max(y - 1, 0)], channel[y], across[y], down[y]
        for x in range(len(row) - 1):
            sideways[x + 1] += (row[x + 1] - row[x]) * (row[x + 1] - row[x])
        for x in range(len(row)):
            upward[x] += (row[x] - above[x]) * (row[x] - above[x])


@kernel
def _drain(height: Floats, across: Floats, down: Floats, drain: Ints, labels: Ints) -> int:
    n_rows, n_columns = len(across), down.shape[1]
    never = np.float32(np.inf)
    for y in range(n_rows):
        target = drain[y * n_columns : (y + 1) * n_columns]
        above, row, below = height[y], height[y + 1], height[y + 2]
        sideways, upward, downward = across[y], down[y], down[y + 1]
        for x in range(n_columns):
            # Ties drain up and left, so a plateau has few basins and there are no loops.
            here = row[x + 1]
            up, left, right, under = upward[x], sideways[x], sideways[x + 1], downward[x]
            up = up if above[x + 1] <= here else never
            left = left if row[x] <= here else never
            right = right if row[x + 2] < here else never
            under = under if below[x + 1] < here else never
            best = min(min(up, left), min(right, under))
            step = n_columns
            step = 1 if right == best else step
            step = -1 if left == best else step
            step = -n_columns if up == best else step
            target[x] = y * n_columns + x + (step if best < never else 0)
    count = 0
    for pixel in range(len(drain)):
        sink = drain[pixel]
        while labels[sink] < 0 and drain[sink] != sink:
            sink = drain[sink]
        if labels[sink] < 0:
            labels[sink] = count
            count += 1
        on_path = pixel
        while labels[on_path] < 0:
            labels[on_path] = labels[sink]
            on_path = drain[on_path]
    return count


@kernel
def _find_runs(labels: Ints, runs: Ints) -> int:
    n_rows, n_columns = labels.shape
    count = 0
    for y in range(n_rows):
        row, start = labels[y], 0
        for x in range(1, n_columns + 1):
            if x == n_columns or row[x] != row[start]:
                runs[count, 0], runs[count, 1] = row[start], y
                runs[count, 2], runs[count, 3] = start, x
                count += row[start] >= 0
                start = x
    return count


@kernel
def _add_runs(runs: Ints, image: Floats, level: int, sums: Doubles) -> None:
    last, shift = len(image) - 1, np.uint64(level)
    for a in range(0, len(image), 4):  # four channels at once: one sum alone is a chain of waits
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for run in range(len(runs)):
            region, y = np.uint64(runs[run, 0]), np.uint64(runs[run, 1]) >> shift
            one = two = three = four = np.float32(0)
            for column in range(np.uint64(runs[run, 2]), np.uint64(runs[run, 3])):
                x = column >> shift
                one, two = one + image[a, y, x], two + image[b, y, x]
                three, four = three + image[c, y, x], four + image[d, y, x]
            sums[region, a] += one
            sums[region, b] += two if b > a else 0
            sums[region, c] += three if c > b else 0
            sums[region, d] += four if d > c else 0


@kernel
def _count_levels(runs: Ints, image: Floats, low: float, scale: float, counts: Floats) -> None:
    top = np.float32(counts.shape[1] - 1)
    for run in range(len(runs)):
        row, tally = image[runs[run, 1], runs[run, 2] : runs[run, 3]], counts[runs[run, 0]]
        for x in range(len(row)):
            level = (row[x] - np.float32(low)) * np.float32(scale)
            tally[np.uint32(min(level, top) if level > 0 else np.float32(0))] += np.float32(1)


@kernel
def _split(labels: Ints, objects: Ints, n_regions: int, table: Ints, out: Ints) -> int:
    # Each region heads a chain of its pieces in `table`, whose rows are (object, next row).
    table[:n_regions] = -1
    count = 0
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            entry, wanted = labels[y, x], objects[y, x]
            if entry < 0 or wanted < 0:
                out[y, x] = NO_REGION
                continue
            while table[entry, 0] != wanted:
                if table[entry, 1] < 0:
                    table[entry, 1] = n_regions + count
                    table[n_regions + count, 0], table[n_regions + count, 1] = wanted, -1
                    count += 1
                entry = table[entry, 1]
            out[y, x] = entry - n_regions
    return count


@kernel
def _find_edges(
    padded: Ints,
    gradient: Floats,
    heads: Ints,
    links: Ints,
    ends: Ints,
    measures: Doubles,
    border: Doubles,
) -> int:
    count = 0
    changes = np.empty(padded.shape[1], np.int32)
    for y in range(padded.shape[0] - 1):
        for down in range(2):
            right = 1 - down
            n_changes = 0
            for x in range(padded.shape[1] - 1):  # no branch here: it would often be mispredicted
                changes[n_changes] = x
                n_changes += padded[y, x] != padded[y + down, x + right]
            for change in range(n_changes):
                x = changes[change]
                low = min(padded[y, x], padded[y + down, x + right])
                high = max(padded[y, x], padded[y + down, x + right])
                if low < 0:
                    border[high] += 1
                    continue
                edge = heads[high]
                while edge >= 0 and ends[edge, 0] != low:
                    edge = links[edge]
                if edge < 0:
                    edge = count
                    count += 1
                    ends[edge, 0], ends[edge, 1], links[edge] = low, high, heads[high]
                    measures[edge, 0] = measures[edge, 1] = 0.0
                    heads[high] = edge
                measures[edge, 0] += 1
                measures[edge, 1] += max(gradient[y - 1, x - 1], gradient[y - right, x - down])
    return count
