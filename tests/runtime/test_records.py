"""Records, as kernels see them."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
import pytest

from fastknn.runtime.arrays import Array, Array1, Array3, frozen
from fastknn.runtime.jit import kernel
from fastknn.runtime.records import EMPTY, Counter, Record

PAIR = np.dtype([("count", "i8"), ("size", "f8")])


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    """The cache does not notice changes to tests."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))


class Inner(Record):
    cube: Array3[np.int16]
    pairs: Annotated[Array, PAIR]


class Outer(Record):
    inner: Inner
    scale: float
    apply: Callable[[Outer, int], int]
    negate: bool = False
    unused: Array1[np.int32] = EMPTY
    calls: Counter = 0


class Doubling(Record):
    factor: ClassVar[int] = 2

    def times(self, value):
        return self.factor * value


class Tripling(Doubling):
    factor: ClassVar[int] = 3


@kernel
def multiply(choice, outer, value):
    outer.calls += 1
    return choice.times(value)


@kernel
def evaluate(outer):
    cube = outer.inner.cube
    outer.inner.pairs[1].size = outer.scale * cube.size + len(outer.unused)
    result = outer.apply(outer, cube[1, 2, 1])
    return -result if outer.negate else result


def test_a_kernel_reads_fields_and_calls_back():
    inner = Inner(frozen(np.arange(24).reshape(2, 3, 4), np.int16), np.zeros(2, PAIR))
    outer = Outer(inner, 0.5, partial(multiply, Doubling()))
    assert (evaluate(outer), inner.pairs["size"].tolist()) == (42, [0, 12])
    outer.apply, outer.negate = partial(multiply, Tripling()), True
    inner.cube = np.ones((2, 3, 2), np.int16)
    assert (evaluate(outer), outer.calls, inner.pairs["size"].tolist()) == (-3, 2, [0, 6])
    assert len(evaluate.signatures) == 1


@pytest.mark.parametrize("cube", [np.ones((1, 1, 1)), np.int16([1]), np.ones((2, 2, 2), "i2").T])
def test_an_array_of_another_form_is_refused(cube):
    with pytest.raises(TypeError, match="cube must be a C-ordered array of int16, in 3"):
        Inner(cube, np.zeros(2, PAIR))


def test_one_build_serves_read_only_arrays_too():
    @kernel
    def first(values):
        return values[0]

    assert [first(a) for a in (frozen([1.0]), np.array([2.0]), frozen([3.0]))] == [1, 2, 3]
    assert len(first.signatures) == 1
