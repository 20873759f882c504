"""What a supervised estimator keeps for each training row, and how that grows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastknn.estimators.labels import merge_classes
from fastknn.estimators.voting.weighting import checked_sample_weight
from fastknn.runtime.arrays import Array


class Column(NamedTuple):
    """An array with room to grow. Appending writes only past `values`, which stay as they are."""

    values: Any
    buffer: Array | None = None

    def appended(self, more: Any) -> Column:
        used, buffer, more = len(self.values), self.buffer, np.asarray(more)
        size = used + len(more)
        if buffer is None or size > len(buffer) or buffer.dtype not in (more.dtype, object):
            old = np.asarray(self.values)
            dtype = old.dtype if old.dtype == more.dtype else object
            buffer = np.empty((size + size // 2, *old.shape[1:]), dtype)
            buffer[:used] = old
        buffer[used:size] = more
        return Column(buffer[:size], buffer)


class Targets(NamedTuple):
    """Never changed once made, so a query can go on with the ones it began with."""

    y: Column  # float64 targets, or int32 positions in `classes`.
    sample_weight: Column | None
    row_names: Column | None  # The training frame's index, unless it is the row numbers.
    classes: list[Array]  # This and the next two have one array an output, or are empty.
    counts: list[Array]  # Of the rows in each class, but for those of sample weight zero.
    class_weights: list[Array]

    @property
    def weighted(self) -> bool:
        return self.sample_weight is not None or bool(self.class_weights)

    def row_weights(self, rows: Array) -> Array:
        """Sample weights times class weights, for a flat array of rows."""
        found = (
            np.ones(len(rows)) if self.sample_weight is None else self.sample_weight.values[rows]
        )
        for output, weights in enumerate(self.class_weights):
            found *= weights[_columns(self.y.values)[rows, output]]
        return found

    def weightless_classes(self) -> list[set[Any]]:
        """For each output, the classes of weight zero."""
        pairs = zip(self.classes, self.class_weights, strict=False)
        return [set(classes[weights == 0]) for classes, weights in pairs]

    def names_of(self, rows: Array) -> Array:
        return rows.copy() if self.row_names is None else np.asarray(self.row_names.values[rows])

    def as_plain(self) -> dict[str, Any]:
        """The durable form, of arrays and lists only. `from_plain` reads it."""
        return {
            name: np.asarray(part.values) if isinstance(part, Column) else part
            for name, part in self._asdict().items()
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Targets:
        parts: dict[str, Any] = {}
        for name, part in plain.items():  # `asarray` keeps memory maps out of the results' types.
            if isinstance(part, list):
                parts[name] = list(map(np.asarray, part))
            else:
                parts[name] = None if part is None else Column(np.asarray(part))
        return cls(**parts)


def _columns(values: Array) -> Array:
    return values[:, None] if values.ndim == 1 else values


def new_targets(
    X: Any, y: Array, sample_weight: Any, classes: list[Array], first_row: int
) -> Targets:
    """Targets for the rows of `X`, which are numbered from `first_row`. `y` is checked already."""
    weights = names = None
    if sample_weight is not None:
        weights = Column(checked_sample_weight(sample_weight, len(y)))
    if hasattr(X, "iloc") and not (
        X.index.dtype.kind == "i" and np.array_equal(X.index, np.arange(len(y)) + first_row)
    ):
        names = Column(X.index.copy(deep=True))
    counted = _columns(y if weights is None else y[weights.values > 0])
    counts = [np.bincount(counted[:, at], minlength=len(c)) for at, c in enumerate(classes)]
    return Targets(Column(y), weights, names, classes, counts, [])


def with_classes(targets: Targets, more: list[Array]) -> Targets:
    """`targets` with `more` classes, its rows renumbered if one sorts before a known class."""
    y, classes, counts = targets.y, list(targets.classes), list(targets.counts)
    for output, (known, arriving) in enumerate(zip(targets.classes, more, strict=True)):
        classes[output] = merged = merge_classes(known, arriving)
        if merged is known:
            continue
        places = merged.searchsorted(known)
        counts[output] = np.zeros(len(merged), np.int64)
        counts[output][places] = targets.counts[output]
        if places[-1] >= len(known):
            y = Column(y.values.copy()) if y is targets.y else y
            _columns(y.values)[:, output] = places[_columns(y.values)[:, output]]
    return targets._replace(y=y, classes=classes, counts=counts)


def joined(old: Targets, new: Targets) -> Targets:
    """The rows of `old`, then those of `new`."""
    before, after = (_columns(part.y.values).shape[1] for part in (old, new))
    if before != after:
        raise ValueError(f"y has {after} outputs, but the model was fitted with {before}")
    y, used = _columns(new.y.values), len(old.y.values)
    if new.classes:
        old = with_classes(old, new.classes)
        y, counts = y.copy(), []
        for output, known in enumerate(old.classes):
            places = known.searchsorted(new.classes[output])
            y[:, output] = places[y[:, output]]
            counts.append(old.counts[output].copy())
            counts[-1][places] += new.counts[output]
        old = old._replace(counts=counts)
    weights, names = old.sample_weight, old.row_names
    if weights or new.sample_weight:
        more = new.sample_weight or Column(np.ones(len(y)))
        weights = (weights or Column(np.ones(used))).appended(more.values)
    if names or new.row_names:
        more = new.row_names or Column(np.arange(used, used + len(y)))
        names = (names or Column(np.arange(used))).appended(more.values)
    grown = old.y.appended(y.reshape(-1, *old.y.values.shape[1:]))
    return old._replace(y=grown, sample_weight=weights, row_names=names)


def with_class_weights(targets: Targets, class_weight: Any, first: bool) -> Targets:
    """`targets` with the weights that a classifier's `class_weight` stands for."""
    if class_weight is None:
        return targets._replace(class_weights=[])
    if isinstance(class_weight, str) and class_weight == "balanced":
        found = [n.sum() / max(1, np.count_nonzero(n)) / np.maximum(n, 1) for n in targets.counts]
        return targets._replace(class_weights=found)
    tables = class_weight if isinstance(class_weight, list) else [class_weight]
    if len(tables) != len(targets.classes) or not all(isinstance(t, Mapping) for t in tables):
        raise ValueError(
            "class_weight must be None, 'balanced', a dict or, for several outputs, a list with "
            f"one dict an output; got {class_weight!r}"
        )
    for table, classes in zip(tables, targets.classes, strict=True) if first else ():
        # As in scikit-learn: a spare key is harmless, unless it looks like a mistyped class.
        known = set(classes)
        if (unknown := table.keys() - known) and known - table.keys():
            raise ValueError(f"class_weight has keys that are not classes in y: {list(unknown)}")
    return targets._replace(class_weights=list(map(_look_up, tables, targets.classes, strict=True)))


def _look_up(table: Mapping[Any, float], classes: Array) -> Array:
    try:
        valid = all(0 <= weight < np.inf for weight in table.values())
    except TypeError:
        valid = False
    if not valid:
        raise ValueError(f"class_weight must hold finite numbers, none negative; got {table!r}")
    return np.array([table.get(label, 1) for label in classes], np.float64)
