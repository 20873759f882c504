"""The private parts of numba that we extend are still there, and numba still calls them."""

from unittest import mock

import pytest

from fastknn.runtime import cache, jit

HOOKS = [
    (jit._KernelLibrary, "_optimize_functions"),
    (jit._HelperLibrary, "_optimize_final_module"),
    (jit._HelperLibrary, "_finalize_final_module"),
    (jit._KernelCompiler, "compile_extra"),
    (cache.BuildCache, "load_overload"),
    (cache.BuildCache, "save_overload"),
]


@pytest.mark.parametrize(("owner", "name"), HOOKS)
def test_a_hook_overrides_a_method_that_numba_calls(owner, name, tmp_path):
    @jit.helper
    def twice(value):
        return 2 * value

    def answer(value):
        return twice(value)

    assert callable(getattr(super(owner, owner), name))
    with (
        mock.patch("numba.config.CACHE_DIR", str(tmp_path)),
        mock.patch.object(owner, name, autospec=True, side_effect=vars(owner)[name]) as hook,
    ):
        assert jit.kernel(answer)(21) == 42
    assert hook.called
