"""Grow trees on the card. The host launches the steps, and waits only for the finished trees."""

import numpy as np

from fastboost.cuda import histogram, partition, search
from fastboost.cuda.bins import BYTES_PER_CELL, COLUMNS_PER_WORD, CardBins
from fastboost.cuda.job import STATE, Job
from fastboost.cuda.quantiles import set_to_quantiles
from fastboost.cuda.scored import CardScores
from fastboost.cuda.thinning import recount
from fastboost.jit.gpu.launch import Launch
from fastboost.jit.gpu.machine import card, to_card, to_host, xp
from fastboost.losses import Loss
from fastboost.records import GROWING_NODE, NO_NODE, Binning
from fastboost.training.grower import SPARE_SLOTS, Growth, empty_growth
from fastboost.training.newton_trees import TreeSettings
from fastboost.training.scanning import CANDIDATE, make_scanners

_BLIND_STEPS = 64  # then the host asks whether the tree is grown, and Ctrl-C gets its chance


class CardGrower:
    """Implements `Grower`. `leaves` has each row's node in the latest tree."""

    def __init__(
        self, rows: CardScores, bins: CardBins, binning: Binning, loss: Loss, settings: TreeSettings
    ) -> None:
        self._rows, self._seed, self._loss = rows, settings.seed, loss
        self._max_leaves, (n_outputs, n_rows) = settings.limits.max_leaves, rows.arrays.scores.shape
        job = self._job = Job(
            to_card(np.zeros(1, STATE)),
            _growth_on_card(binning, settings),
            bins,
            rows.arrays.derivatives,
            rows.scales,
            rows.count_bits,
            rows.sampled,
            lists=xp.empty((2, rows.n_train), np.int32),
            starts=xp.zeros(2 * self._max_leaves, np.int64),
            filled=xp.zeros(2, np.int64),
        )
        self.leaves, self._n_nodes = xp.empty(n_rows, np.int32), xp.empty(n_outputs, np.int64)
        self._trees = to_card(np.zeros((n_outputs, 2 * self._max_leaves - 1), GROWING_NODE))

        counting, deciding = _counting(job, binning), _deciding(job, binning)
        dividing = partition.partition.bind(partition.partition.blocks_for(rows.n_train), job)
        n_blocks = partition.find_leaves.blocks_for(n_rows)
        self._start = search.start.bind(1, job, self._seed, 0, 0, 0)
        self._root = [*counting, search.plant.bind(1, job), *deciding]
        self._split = [dividing, *counting, *deciding]
        self._find_leaves = partition.find_leaves.bind(n_blocks, bins, job.growth.tree, self.leaves)
        self._end = [
            search.finish.bind(1, job, loss.leaf_quantiles is not None, self._n_nodes),
            partition.add_leaves.bind(n_blocks, job, self.leaves, rows.arrays.scores),
            search.keep_tree.bind(1, job, self._trees),
        ]

    def grow_round(self, round_: int) -> list[bytes]:
        for output in range(len(self._n_nodes)):
            self._grow(round_, output)
        pairs = zip(to_host(self._trees), to_host(self._n_nodes), strict=True)
        trees = [tree[:n_nodes] for tree, n_nodes in pairs]
        self.is_leaf = trees[-1]["left"] == 0
        return [tree.tobytes() for tree in trees]

    def _grow(self, round_: int, output: int) -> None:
        rows, factors = self._rows, self._rows.factors
        if factors is not None:
            rows.keep(factors[output])
        self._start(round_, output, rows.n_sampled)
        for n_leaves in range(1, self._max_leaves + 1):
            for launch in self._root if n_leaves == 1 else self._split:
                launch()
            if n_leaves % _BLIND_STEPS == 0 and to_host(self._job.state)["node"] == NO_NODE:
                break
        self._find_leaves()
        if factors is not None:
            recount(self._job, factors[output], self.leaves)
            rows.keep(xp.ones(rows.n_train, np.bool_))
        if self._loss.leaf_quantiles is not None:
            set_to_quantiles(rows, output, self._loss, self.leaves, self._job)
        for launch in self._end:
            launch()


def _growth_on_card(binning: Binning, settings: TreeSettings) -> Growth:
    limits, constraints, nothing = settings.limits, settings.constraints, np.empty(0, np.int64)
    shape = SPARE_SLOTS + limits.max_leaves, 2, int(binning.first_bin[-1])
    scanner = make_scanners(nothing, binning, constraints.directions, None, [nothing])[0]
    scanners = (scanner._replace(histograms=xp.zeros(shape, np.int64), work=None),)
    return to_card(empty_growth(scanners, nothing, limits, constraints))


def _counting(job: Job, binning: Binning) -> list[Launch]:
    n_panels, _, n_words = job.bins.panels.shape
    size, has_wide = job.bins.n_codes * COLUMNS_PER_WORD * n_words, len(job.bins.wide) > 0
    cells = histogram.Cells(
        by_code=xp.zeros((n_panels, 2, size), np.int64),
        overflow=xp.zeros((2, binning.first_bin[-1] * has_wide), np.int64),
    )
    # Equal shares of one wave of blocks; or, with many panels, enough waves to even them out.
    n_processors = card().n_processors
    n_shares = (
        n_processors // n_panels
        if 8 * n_panels <= n_processors
        else -(-4 * n_processors // n_panels)
    )
    launches = [
        histogram.count_rows.bind(
            n_panels * n_shares, job, cells, shared_bytes=BYTES_PER_CELL * size
        )
    ]
    if has_wide:
        n_blocks = histogram.count_overflow.blocks_for(len(job.sampled))
        launches.append(histogram.count_overflow.bind(n_blocks, job, cells))
    return [*launches, histogram.empty_cells.bind(_feature_blocks(binning), job, cells)]


def _deciding(job: Job, binning: Binning) -> list[Launch]:
    n_blocks, widest = _feature_blocks(binning), int(np.diff(binning.first_bin).max())
    offers = search.Offers(
        candidates=to_card(np.zeros((2, len(binning.edges)), CANDIDATE)),
        best=xp.zeros(2, np.int64),
        work=xp.empty((n_blocks, 2, widest), np.int64) if binning.is_categorical.any() else None,
    )
    return [search.scan_features.bind(n_blocks, job, offers), search.decide.bind(1, job, offers)]


def _feature_blocks(binning: Binning) -> int:
    """Two for each feature, or enough to fill the card."""
    return search.scan_features.blocks_for(2 * len(binning.edges) * search.scan_features.n_threads)
