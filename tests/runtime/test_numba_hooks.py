"""The private parts of numba that we extend are still there, and numba still calls them."""

from unittest import mock

import numba
import pytest
from numba.core import typed_passes, untyped_passes

from fastknn.runtime import jit
from fastknn.runtime import numba_internals as internals

HOOKS = [
    (internals.LevelCodegen, "_get_host_cpu_name"),
    (internals.LevelCodegen, "_get_host_cpu_features"),
    (internals.KernelLibrary, "_optimize_functions"),
    (internals.KernelLibrary, "add_ir_module"),
    (internals.KernelLibrary, "serialize_using_object_code"),
    (internals.HelperLibrary, "_optimize_final_module"),
    (internals.HelperLibrary, "_finalize_final_module"),
    (internals.LeanCompiler, "define_pipelines"),
    (internals.KernelCompiler, "compile_extra"),
    (internals.KernelCache, "load_overload"),
    (internals.KernelCache, "save_overload"),
    (internals.Kernel, "compile"),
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


def test_the_passes_that_are_left_out_still_have_those_names():
    assert {*vars(typed_passes), *vars(untyped_passes)} >= internals._NEEDLESS_PASSES


def test_only_the_wrapper_is_left_unoptimised(tmp_path):
    with mock.patch("numba.config.CACHE_DIR", str(tmp_path)):
        halve = jit.kernel(lambda value: value // 2)
        assert halve(42) == 21
    [build] = halve.overloads.values()
    functions = build.library.get_defined_functions()
    plain = [it.name for it in functions if b"optnone" in b" ".join(it.attributes)]
    assert plain == [build.fndesc.llvm_cpython_wrapper_name]


def test_a_loaded_kernel_runs_and_can_be_linked_into_other_code(tmp_path):
    def triple(value):
        return 3 * value

    with mock.patch("numba.config.CACHE_DIR", str(tmp_path)):
        compiled, loaded = jit.kernel(triple), jit.kernel(triple)
        assert compiled(1) == loaded(1) == 3
    [build] = loaded.overloads.values()
    assert isinstance(build.library, internals.LoadedLibrary)
    assert numba.njit(lambda value: loaded(value) + 1)(2) == 7
