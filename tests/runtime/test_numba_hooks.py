"""The private parts of numba that we extend are still there, and numba still calls them."""

from unittest import mock

import pytest

from fastknn.runtime import jit
from fastknn.runtime import numba_internals as internals

HOOKS = [
    (internals.LevelCodegen, "_get_host_cpu_name"),
    (internals.LevelCodegen, "_get_host_cpu_features"),
    (internals.KernelLibrary, "_optimize_functions"),
    (internals.HelperLibrary, "_optimize_final_module"),
    (internals.HelperLibrary, "_finalize_final_module"),
    (internals.KernelCompiler, "compile_extra"),
    (internals.KernelCache, "load_overload"),
    (internals.KernelCache, "save_overload"),
    (internals.Kernel, "_compile_for_args"),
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
        mock.patch.object(internals, "_codegen_for", internals.LevelCodegen),
        mock.patch("numba.config.CACHE_DIR", str(tmp_path)),
        mock.patch.object(owner, name, autospec=True, side_effect=vars(owner)[name]) as hook,
    ):
        assert jit.kernel(answer)(21) == 42
    assert hook.called
