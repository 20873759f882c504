"""The indexed metrics. Each pairs its exact formula with a cheap stand-in for the filters.

The stand-in is one of three norms, on the rows with their columns scaled, or on a *lift* of them.
A metric that has none is searched by an engine of its own, or by measuring every row.
"""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastknn.core import formulas
from fastknn.core.bit_formulas import bit_hamming, bit_jaccard
from fastknn.core.factorisation import pivoted_cholesky
from fastknn.core.norms import L1, L2, LInf, Norm
from fastknn.core.rows import Rows, SparseRows, values_in, widened
from fastknn.core.sparse_formulas import (
    sparse_cosine,
    sparse_euclidean,
    sparse_hamming,
    sparse_inner_product,
    sparse_jaccard,
    sparse_manhattan,
    sparse_sqeuclidean,
)
from fastknn.core.values import check_values, largest_angles
from fastknn.runtime.arrays import Array, frozen

_EPSILON = 2.0**-52
_NO_VALUES = frozen(np.empty(0))


@dataclass(frozen=True, eq=False)
class Metric:
    """A metric, with the contract: stand-in <= stretch * distance + slack, up to `rounding`."""

    name: str
    formula: Any
    params: dict[str, Any] = field(default_factory=dict)  # As `resolve_metric` takes them.
    formula_params: Array = field(default_factory=lambda: _NO_VALUES)
    norm: Norm = field(default_factory=L2)
    has_norm: bool = True  # If not, the contract is void.
    lift: Callable[[Metric, Array, Array, Array], None] | None = None  # Rows, a central one, out.
    lifted_distances: Callable[[Array], Array] | None = None  # If the lift shortens distances.
    added_columns: int = 0  # By the lift.
    scales: Array | float = 1.0
    squared: bool = False  # Whether the root of the distance stands in the contract.
    stretch: float = 1.0
    slack: float = 1e-150  # Squares of shorter gaps underflow.
    rounding: float = 0.0  # The lift's error, as a share of the lifted row's length.
    is_tight: bool = True  # Whether the contract is an equality, so filters bound from above too.
    slow_cycles: int = 0  # Cycles a distance, for formulas that take far over one a column.
    # The input that it takes, besides dense, finite rows.
    sparse_formula: Any = None
    bit_formula: Any = None
    n_bits: int = 0  # If not 0, rows are the output of `numpy.packbits`, of so many columns.
    ignores_sizes: bool = False  # Whether it tells only zero from other values.
    allows_nan: bool = False
    is_signed: bool = False  # Whether distances can be negative.

    @property
    def by_direction(self) -> bool:
        """Whether rows are lifted to unit length, but for those of no length."""
        return self.lift is _directions

    @property
    def is_euclidean(self) -> bool:
        """Whether Euclidean distance between points orders the rows, those of no length aside."""
        return isinstance(self.norm, L2) and (self.is_tight or self.by_direction)

    @property
    def slowness(self) -> float:
        """How many times sooner than usual a kernel must give way to Ctrl-C."""
        return max(1.0, self.slow_cycles / 200)

    def check_form(self, rows: Rows, name: str) -> None:
        """Raise unless an index can hold rows of this form."""
        if isinstance(rows, SparseRows) and (self.sparse_formula is None or self.n_bits):
            raise ValueError(
                f"{name} is sparse, which {'n_bits' if self.n_bits else self.name} does not take: "
                "pass a dense array, or use cosine, euclidean, sqeuclidean, manhattan, "
                "inner_product, hamming or jaccard"
            )

    def check_rows(self, rows: Rows, name: str) -> None:
        """Raise if the metric is not defined on dense or sparse rows."""
        values = rows if type(rows) is np.ndarray else values_in(rows)
        check_values(values, name, self.allows_nan)
        if self.n_bits and values.dtype != np.uint8 and not np.isin(values, range(256)).all():
            raise ValueError(f"with n_bits, {name} must hold bytes, as numpy.packbits gives")
        if self.name != "haversine":
            return
        latitude, longitude = largest_angles(widened(values))
        if max(2 * latitude, longitude / 2) > math.pi * (1 + 1e-6):
            raise ValueError(
                f"haversine takes radians, in (latitude, longitude) order, but {name} reaches "
                f"{latitude:g} and {longitude:g}: convert degrees with numpy.radians"
            )


def _directions(metric: Metric, rows: Array, anchor: Array, out: Array) -> None:
    formulas.unit_rows(rows, metric.name == "correlation", out)


def _on_sphere(metric: Metric, rows: Array, anchor: Array, out: Array) -> None:
    formulas.sphere_points(rows, out)


def _chords(arcs: Array) -> Array:
    return 2 * np.sin(np.minimum(arcs, math.pi) / 2)


def _whitened(metric: Metric, rows: Array, anchor: Array, out: Array) -> None:
    factor = metric.formula_params.reshape(len(anchor), len(anchor))
    np.einsum("ij,kj->ik", rows - anchor, factor, out=out)


def _array(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from error
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, to match X, but has {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return frozen(array)


def _euclidean(width: int) -> Metric:
    return Metric("euclidean", formulas.euclidean, sparse_formula=sparse_euclidean)


def _sqeuclidean(width: int) -> Metric:
    return Metric(
        "sqeuclidean", formulas.sqeuclidean, squared=True, sparse_formula=sparse_sqeuclidean
    )


def _manhattan(width: int) -> Metric:
    return Metric("manhattan", formulas.manhattan, norm=L1(), sparse_formula=sparse_manhattan)


def _chebyshev(width: int) -> Metric:
    return Metric("chebyshev", formulas.chebyshev, norm=LInf())


def _minkowski(width: int, p: Any = 2, w: Any = None) -> Metric:
    if not (isinstance(p, numbers.Real) and float(p) >= 1):
        raise ValueError(f"p must be a number from 1 up, got {p!r}")
    p = float(p)
    if w is None and (plain := {1: _manhattan, 2: _euclidean, math.inf: _chebyshev}.get(p)):
        return replace(plain(width), name="minkowski", params={"p": p})
    weights = np.ones(width) if w is None else _array("w", w, (width,))
    if (weights < 0).any():
        raise ValueError("w cannot contain negative weights")
    # A q-norm is at most width^(1/q - 1/p) times the p-norm if q < p, and at most equal otherwise.
    q, norm = (1, L1()) if p < 2 else (2, L2()) if p < 6 else (math.inf, LInf())
    scales = np.where(weights > 0, weights ** (1 / p), 0)
    return Metric(
        "minkowski",
        formulas.minkowski,
        {"p": p} if w is None else {"p": p, "w": weights},
        frozen(np.r_[p, weights]),
        norm,
        scales=scales,
        stretch=width ** max(1 / q - 1 / p, 0),
        # Powers lost to underflow, against a sum that the formula still trusts.
        slack=1e-150 * scales.max(),
        is_tight=p == q,
        slow_cycles=width * (5 if p in range(9) else 60),
    )


def _seuclidean(width: int, V: Any) -> Metric:
    V = _array("V", V, (width,))
    if (V < 1e-300).any():
        raise ValueError("V must hold a positive variance for each column")
    return replace(_minkowski(width, 2, 1 / V), name="seuclidean", params={"V": V})


def _mahalanobis(width: int, VI: Any) -> Metric:
    VI = _array("VI", VI, (width, width))
    # Factor it with a unit diagonal, so that the columns' units cost no precision.
    units = np.sqrt(np.abs(np.diag(VI)))
    divisors = np.where(units > 0, units, 1)
    scaled = (VI + VI.T) / 2 / np.outer(divisors, divisors)
    values = np.linalg.eigvalsh(scaled)
    if values[0] < -1e-6 * max(values[-1], 1):
        raise ValueError("VI must be positive semi-definite, as an inverse covariance is")
    # Loading factors it again, and a stored structure holds only for the very same factor.
    factor = np.zeros((width, width))
    pivoted_cholesky(scaled, width * _EPSILON, factor)
    # A product with the factor errs by width * epsilon times that of the absolute values. Those
    # lengthen a vector at most root `width` times, and the factor at least by its singular values.
    rounding = 4 * width**1.5 * _EPSILON / float(np.linalg.svd(factor, compute_uv=False)[-1])
    return Metric(
        "mahalanobis",
        formulas.mahalanobis,
        {"VI": VI},
        frozen((factor * units).ravel()),
        lift=_whitened,
        rounding=rounding,
        slow_cycles=3 * width**2,
    )


def _cosine(width: int) -> Metric:
    # Unit rows are sqrt(2 * distance) apart. A zero row stays at the origin, which is too near.
    return Metric(
        "cosine",
        formulas.cosine,
        sparse_formula=sparse_cosine,
        lift=_directions,
        squared=True,
        stretch=math.sqrt(2),
        slack=math.sqrt(8 * (width + 8) * _EPSILON),
        is_tight=False,
    )


def _correlation(width: int) -> Metric:
    return replace(
        _cosine(width), name="correlation", formula=formulas.correlation, sparse_formula=None
    )


def _haversine(width: int) -> Metric:
    if width != 2:
        raise ValueError(f"haversine takes 2 columns, latitude and longitude, but X has {width}")
    # A chord is no longer than its arc, and orders points in the same way.
    return Metric(
        "haversine",
        formulas.haversine,
        lift=_on_sphere,
        lifted_distances=_chords,
        added_columns=1,
        slack=64 * _EPSILON,
    )


def _without_norm(name: str, formula: Any, **inputs: Any) -> Metric:
    return Metric(name, formula, has_norm=False, is_tight=False, **inputs)


def _inner_product(width: int) -> Metric:
    return _without_norm(
        "inner_product", formulas.inner_product, sparse_formula=sparse_inner_product, is_signed=True
    )


def _nan_euclidean(width: int) -> Metric:
    return _without_norm("nan_euclidean", formulas.nan_euclidean, allows_nan=True)


def _packing(width: int, n_bits: Any) -> dict[str, Any]:
    if n_bits is None:
        return {}
    if not (isinstance(n_bits, numbers.Real) and n_bits in range(8 * width - 7, 8 * width + 1)):
        raise ValueError(
            f"n_bits is {n_bits!r}, but {width} bytes from numpy.packbits hold "
            f"{8 * width - 7} to {8 * width} bits"
        )
    return {"n_bits": int(float(n_bits)), "params": {"n_bits": n_bits}}


def _hamming(width: int, n_bits: Any = None) -> Metric:
    forms = {"sparse_formula": sparse_hamming, "bit_formula": bit_hamming}
    return _without_norm("hamming", formulas.hamming, **forms, **_packing(width, n_bits))


def _jaccard(width: int, n_bits: Any = None) -> Metric:
    forms = {"sparse_formula": sparse_jaccard, "bit_formula": bit_jaccard, "ignores_sizes": True}
    return _without_norm("jaccard", formulas.jaccard, **forms, **_packing(width, n_bits))


# Each metric, with the parameters that it needs and those that it may have.
_METRICS: dict[str, tuple[Callable[..., Metric], set[str], set[str]]] = {
    "euclidean": (_euclidean, set(), set()),
    "sqeuclidean": (_sqeuclidean, set(), set()),
    "manhattan": (_manhattan, set(), set()),
    "chebyshev": (_chebyshev, set(), set()),
    "minkowski": (_minkowski, set(), {"p", "w"}),
    "seuclidean": (_seuclidean, {"V"}, set()),
    "mahalanobis": (_mahalanobis, {"VI"}, set()),
    "cosine": (_cosine, set(), set()),
    "correlation": (_correlation, set(), set()),
    "haversine": (_haversine, set(), set()),
    "inner_product": (_inner_product, set(), set()),
    "hamming": (_hamming, set(), {"n_bits"}),
    "jaccard": (_jaccard, set(), {"n_bits"}),
    "nan_euclidean": (_nan_euclidean, set(), set()),
}

# Every accepted name, and the usual name of its metric.
INDEXED_METRICS = {
    **{name: name for name in _METRICS},
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}


def resolve_metric(name: str, params: dict[str, Any] | None, width: int) -> Metric:
    """The metric that `name` and `params` stand for, on rows of `width` columns."""
    if not isinstance(name, str) or name not in INDEXED_METRICS:
        raise ValueError(f"metric must be one of {sorted(INDEXED_METRICS)}, got {name!r}")
    make, needed, optional = _METRICS[INDEXED_METRICS[name]]
    given = {key: value for key, value in dict(params or {}).items() if value is not None}
    if missing := needed - set(given):
        raise ValueError(f"metric {name!r} needs {missing.pop()} in metric_params")
    if unknown := set(given) - needed - optional:
        raise ValueError(f"metric {name!r} takes no {unknown.pop()!r} in metric_params")
    return make(width, **given)
