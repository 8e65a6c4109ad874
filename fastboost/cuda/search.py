"""The grower's decisions on the card. Blocks scan the features, and then one thread decides."""

from typing import NamedTuple

from fastboost.cuda.job import Job, set_step, step_of, units_of, wants_histograms
from fastboost.jit import inner
from fastboost.jit.gpu.launch import card_kernel
from fastboost.jit.gpu.threads import (
    atomic_max,
    block,
    larger,
    n_blocks,
    own_share,
    own_share_in_block,
    running_total,
    shared_ints,
    thread,
)
from fastboost.kernels import splits
from fastboost.kernels.constraints import direction_of
from fastboost.kernels.splits import NO_RANK
from fastboost.records import MISSING_BIN, NO_NODE, Array, Ints
from fastboost.training import grower
from fastboost.training.grower import NO_SLOT, ROOT_SLOT, Step
from fastboost.training.scanning import Scan, Scanner, offer_cut, try_feature


class Offers(NamedTuple):
    candidates: Array  # [sibling, feature] of CANDIDATE
    best: Ints  # [sibling]: the highest rank, with its feature in the dropped bits
    work: Ints | None  # [block, 2, level]; None without categorical features


@card_kernel(1)
def start(job: Job, seed: int, round_: int, output: int, n_sampled: int) -> None:
    job.state[0].output, job.state[0].seed = output, grower.tree_seed(seed, round_, output)
    job.growth.tree[0].n_rows = n_sampled
    set_step(job, Step(NO_NODE, (0, 0), (ROOT_SLOT, NO_SLOT), False, 1))


@card_kernel(1)
def plant(job: Job) -> None:
    grower.plant(job.growth, units_of(job))
    grower.draw_features(job.growth, job.state[0].seed, step_of(job))


@card_kernel()
def scan_features(job: Job, offers: Offers) -> None:
    if not wants_histograms(job):
        return
    scanner, scan = job.growth.scanners[0], _scan_of(job)
    for task in range(block(), offers.candidates.size, n_blocks()):
        feature, k = task >> 1, task & 1
        if not (scan.wanted[k] and scanner.allowed[k, feature]):
            continue
        own = offers.candidates[k, feature]
        if thread() == 0:
            own.rank = NO_RANK
        if not (scanner.is_categorical[feature] or scan.objective.random_cuts):
            _try_every_cut(scanner, scan, k, feature, own)
        elif thread() == 0:
            _try_alone(scanner, offers.work, scan, k, feature, own)
        if thread() == 0:
            atomic_max(offers.best, k, own.rank ^ feature)


@inner
def _try_every_cut(scanner: Scanner, scan: Scan, k: int, feature: int, own: Array) -> None:
    """As `splits.best_cut`, with a thread for each."""
    span, best = slice(scanner.first_bin[feature], scanner.first_bin[feature + 1]), 0
    histogram, direction = (
        scanner.histograms[scan.slots[k]],
        direction_of(scanner.directions, feature),
    )
    gradients, packed, parent = histogram[0, span], histogram[1, span], scan.parents[k]
    for cut in own_share_in_block(len(packed) - 1):
        for missing_left in range(2 if packed[MISSING_BIN] else 1):
            place = cut, missing_left
            best = max(
                best, splits.ranked_cut(gradients, packed, place, parent, direction, scan.objective)
            )
    best = running_total(shared_ints(), best, larger)[1]
    if thread() == 0:
        offer_cut(gradients, packed, feature, splits.place_of(best, len(packed)), own)


@inner
def _try_alone(
    scanner: Scanner, work: Ints | None, scan: Scan, k: int, feature: int, own: Array
) -> None:
    if work is None:
        try_feature(scanner, None, None, scan, k, feature, own)
    else:
        try_feature(scanner, None, work[block()], scan, k, feature, own)


@card_kernel(1)
def decide(job: Job, offers: Offers) -> None:
    """Choose the next split. Once the tree is grown, this and all other launches do nothing."""
    growth, done = job.growth, step_of(job)
    if done.node == NO_NODE and done.slots[0] == NO_SLOT:
        return
    for k in range(2):
        growth.scanners[0].found[k].rank = NO_RANK
        if offers.best[k] > NO_RANK:
            growth.scanners[0].found[k] = offers.candidates[k, ~offers.best[k] & NO_RANK]
        offers.best[k] = job.filled[k] = 0
    step = grower.decide(growth, units_of(job), done, _scan_of(job), True)
    set_step(job, step)
    if step.node == NO_NODE:
        job.state[0].small_slot = NO_SLOT
        return
    left = growth.tree[step.node].left
    job.starts[left] = job.starts[step.node]
    job.starts[left + 1] = job.starts[step.node] + growth.tree[left].n_rows
    grower.draw_features(growth, job.state[0].seed, step)


@inner
def _scan_of(job: Job) -> Scan:
    return grower.scan_for(job.growth, units_of(job), job.state[0].seed, step_of(job))


@card_kernel(1)
def finish(job: Job, refitted: bool, n_nodes: Ints) -> None:
    grower.finish(job.growth, units_of(job), job.state[0].n_nodes, refitted)
    n_nodes[job.state[0].output] = job.state[0].n_nodes


@card_kernel()
def keep_tree(job: Job, trees: Array) -> None:
    for node in own_share(job.state[0].n_nodes):
        trees[job.state[0].output, node] = job.growth.tree[node]
