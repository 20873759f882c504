"""What the estimators run on the workers, around the search. None of it refers to an estimator."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fastknn.distributed.blocks import as_block, check_length
from fastknn.distributed.shards import Neighbors, Shard
from fastknn.estimators.backends.protocol import Backend
from fastknn.estimators.backends.voters import Voters
from fastknn.estimators.labels import decode_labels, encode_labels, merge_classes, real_targets
from fastknn.estimators.supervised import no_votes
from fastknn.estimators.targets import Column, Targets, new_targets, with_classes
from fastknn.estimators.voting.aggregation import average, class_shares, elect
from fastknn.estimators.voting.weighting import Votes, weigh
from fastknn.runtime.arrays import Array
from fastknn.search.queries import check_full

ReadTargets = Callable[[Array, Array | None], Targets]  # From a chunk's y and sample weights.
Combine = Callable[[Votes, Array], list[Array]]  # From votes, and the targets that they index.


def read_labels(y: Array, sample_weight: Array | None) -> Targets:
    classes, labels = encode_labels(y)
    return new_targets(None, labels, sample_weight, classes, 0)


def read_values(y: Array, sample_weight: Array | None) -> Targets:
    return new_targets(None, real_targets(y), sample_weight, [], 0)


def build_shard(
    build: Callable[[Array], Backend],
    n_jobs: int | None,
    read: ReadTargets | None,
    span: slice,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
) -> Shard:
    rows, targets = as_block(X), None
    check_length(rows, span.stop - span.start, "X")
    if read:
        check_length(np.asarray(y), rows.shape[0], "y")
        targets = read(y, sample_weight)
    return Shard(build(rows), span.start, n_jobs, targets)


def engine_and_voters(shard: Shard) -> tuple[str, int]:
    return shard.index.algorithm_, len(shard.voting_index)


def with_voters(shard: Shard) -> Shard:
    """`shard`, with an index of the rows that have weight. Its class weights must be known."""
    voters = Voters().updated(shard.index, shard.targets, shard.n_jobs)
    return dataclasses.replace(shard, voters=voters.backend)


def class_counts(shard: Shard) -> list[tuple[Array, Array]]:
    """For each output, the classes of this shard and how many rows have each."""
    return list(zip(shard.targets.classes, shard.targets.counts, strict=True))


def class_totals(each_counts: Sequence[list[tuple[Array, Array]]], n_rows: int) -> Targets:
    """Targets with the classes and counts of all shards, and a stand-in for their rows."""
    totals = Targets(Column(range(n_rows)), None, None, [], [], [])
    for output in zip(*each_counts, strict=True):
        classes = reduce(merge_classes, (some for some, _ in output))
        total = np.zeros(len(classes), np.int64)
        for some, counts in output:
            total[classes.searchsorted(some)] += counts
        totals.classes.append(classes)
        totals.counts.append(total)
    return totals


def renumber(classes: list[Array], class_weights: list[Array], shard: Shard) -> Shard:
    """`shard`, with its labels numbered among the `classes` of all shards."""
    targets = with_classes(shard.targets, classes)._replace(class_weights=class_weights)
    return with_voters(dataclasses.replace(shard, targets=targets))


def neighbors(partial: bool, return_distance: bool, first: int, found: Neighbors) -> list[Array]:
    """The answer of `kneighbors` to the queries from number `first` on."""
    if not partial:
        check_full(found.rows, first)
    if not return_distance:
        return [found.rows]
    return [np.where(found.rows < 0, np.inf, found.distances), found.rows]


def vote(
    weights: Any,
    bandwidth: float | None,
    combine: Combine,
    partial: bool,
    first: int,
    found: Neighbors,
) -> list[Array]:
    """Aggregate as a local model does whose training rows are these neighbours, in turn."""
    voted = ~np.isnan(found.distances[:, 0])
    if not (partial or voted.all()):
        raise no_votes(first + int(voted.argmin()))
    rows = np.arange(found.rows.size).reshape(found.rows.shape)
    by_row = None if found.weights is None else found.weights.ravel().take
    votes = weigh(found.distances[voted], rows[voted], weights, bandwidth, by_row)
    parts = combine(votes, found.values.reshape(rows.size, *found.values.shape[2:]))
    if voted.all():
        return parts
    wholes = [np.full((len(voted), *part.shape[1:]), np.nan) for part in parts]
    for whole, part in zip(wholes, parts, strict=True):
        whole[voted] = part
    return wholes


def winners(classes: list[Array], nearest_wins: bool, votes: Votes, labels: Array) -> list[Array]:
    return [decode_labels(classes, elect(votes, labels, max(map(len, classes)), nearest_wins))]


def shares(n_classes: list[int], votes: Votes, labels: Array) -> list[Array]:
    return [class_shares(votes, labels, count, output) for output, count in enumerate(n_classes)]


def means(votes: Votes, targets: Array) -> list[Array]:
    return [average(votes, targets)]
