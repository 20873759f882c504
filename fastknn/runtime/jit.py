"""The compile policy: what a kernel, a helper and an instruction are.

Helpers and kernels go through numba's compiler classes, not `njit`, to shorten the first compile.
"""

import functools
import gc
import os
from collections.abc import Callable
from typing import Any

import numba
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin

from fastknn.runtime.cache import TARGET, BuildCache

# No reference counting, no checks for division by zero, and no licence to reorder arithmetic.
_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": False,
    "no_cfunc_wrapper": True,
}
CPU_FEATURES = frozenset(TARGET[2].split(","))
HAS_AVX2 = "+avx2" in CPU_FEATURES
_ADDRESSED: list[Any] = []  # An address is good only while its kernel lives.

if hasattr(os, "register_at_fork"):  # A child must not inherit the lock from a compiling thread.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _KernelLibrary(JITCodeLibrary):
    """Code that is optimised once, as a whole: numba would first go over each function."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _HelperLibrary(_KernelLibrary):
    """Code that is only linked into kernels: numba would make machine code of it as well."""

    def _optimize_final_module(self) -> None: ...

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        # Compiling makes millions of objects, and collecting them as it goes takes a tenth longer.
        collecting = gc.isenabled()
        gc.disable()
        # Vector code cannot run as Python, so a switch meant for the user's code is passed over.
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            return super().compile_extra(function)
        finally:
            numba.config.DISABLE_JIT = disabled
            if collecting:
                gc.enable()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile, on first call, a function that Python calls. Its name must be unique."""
    options = dict(_OPTIONS)
    dispatcher = CPUDispatcher(function, targetoptions=options, pipeline_class=_KernelCompiler)
    dispatcher._cache = BuildCache(function)
    return dispatcher


@functools.cache
def _build_helper(
    function: Callable[..., Any], argument_types: tuple[Any, ...], inline: bool
) -> Any:
    flags, context = compiler.Flags(), cpu_target.target_context
    cpu_target.options.parse_as_flags(flags, _OPTIONS)
    flags.forceinline = inline
    flags.no_compile = flags.no_cpython_wrapper = True
    library = _HelperLibrary(context.codegen(), function.__name__)
    return compiler.compile_extra(
        context.typing_context, context, function, argument_types, None, flags, {}, library
    )


def _register(name: Callable[..., Any], choose: Callable[..., Any], inline: bool = True) -> Any:
    """Let kernels call `name`, and run the function that `choose` gives for the argument types."""

    class Typing(AbstractTemplate):
        key = name

        def generic(self, args: Any, kws: Any) -> Any:
            # Without `unliteral`, there would be one more build for each constant that is passed.
            plain = tuple(map(numba.types.unliteral, args))
            return _build_helper(choose(args), plain, inline).signature

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        build = _build_helper(choose(signature.args), signature.args, inline)
        context.add_linking_libs([build.library])
        return context.call_internal(builder, build.fndesc, signature, args)

    infer_global(name, numba.types.Function(Typing))
    lower_builtin(name, numba.types.VarArg(numba.types.Any))(emit)
    return name


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function into the kernels that call it. Its name must be unique."""
    return _register(function, lambda _: function)


def subroutine(function: Callable[..., Any]) -> Any:
    """A helper that is too long to copy into each place that calls it."""
    return _register(function, lambda _: function, inline=False)


def variants(functions: dict[type, Any]) -> Any:
    """A helper that is one of `functions`, by the NamedTuple class of its first argument."""
    return _register(lambda: None, lambda args: functions[args[0].instance_class])


def instruction(define: Callable[..., Any]) -> Any:
    """Let kernels call LLVM code. From types, `define` gives a signature and a generator."""
    return intrinsic(define)


def bind(function: Callable[..., Any], *args: Any) -> Callable[[], Any]:
    """`functools.partial`. For a kernel, it skips the check of types that each call makes."""
    if isinstance(function, CPUDispatcher):
        function = function.compile(tuple(map(numba.typeof, args)))
    return functools.partial(function, *args)


def address_of(compiled: Any, *argument_types: Any) -> int:
    """Where `call_at` finds a kernel, in this process, for arguments of the given types."""
    compiled.compile(argument_types)
    _ADDRESSED.append(compiled)
    build = compiled.overloads[argument_types]
    return int(build.library.get_pointer_to_function(build.fndesc.llvm_func_name))


@instruction
def call_at(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a kernel that returns nothing, with a tuple of exactly the types it was built for."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        convention, none = context.call_conv, numba.types.none
        kind = convention.get_function_type(none, arguments.types)
        callee = builder.inttoptr(args[0], kind.as_pointer())
        values = cgutils.unpack_tuple(builder, args[1])
        status, _ = convention.call_function(builder, callee, none, arguments.types, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return numba.types.none(numba.types.intp, arguments), emit
