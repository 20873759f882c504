"""All that we use of numba's private API. Each hook has a test, and numba's version is capped.

`njit` would optimise and emit every helper on its own before doing so again inside each kernel,
and can build only for the exact CPU that it runs on.
"""

import contextlib
import functools
import logging
import os
import pickle
import time
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding
import numba
from numba import types
from numba.core import cgutils, compiler, serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import RefType, iternext_impl, lower_constant
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import infer_getattr, lower_builtin
lazy from numba.np import arrayobj  # Slow to import, and of no use to kernels that are loaded.

from fastknn.runtime.cache import KernelFiles
from fastknn.runtime.cpu import Level
from fastknn.runtime.garbage import gc_paused

__all__ = ["RefType", "cgutils", "iternext_impl", "lower_constant", "populate_array"]

Function = Callable[..., Any]

# No reference counting, no checks for division by zero, and no licence to reorder arithmetic.
_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": False,
    "no_cfunc_wrapper": True,
}

if hasattr(os, "register_at_fork"):  # A child must not inherit the lock from a compiling thread.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def populate_array(*args: Any, **named: Any) -> None:
    arrayobj.populate_array(*args, **named)


class KernelLibrary(JITCodeLibrary):
    """Code that is optimised once, as a whole: numba would first go over each function."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def add_ir_module(self, module: Any) -> None:
        # The wrapper for Python only unpacks arguments. It is not worth optimising, and still less
        # is a second copy of the kernel inside it.
        for function in module.functions:
            if function.name.startswith("_ZN7cpython"):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def serialize_using_object_code(self) -> Any:
        module = self._get_module_for_linking()
        members = (*module.functions, *module.global_variables)
        symbols = {member.name for member in members if not member.is_declaration}
        return self.name, self._get_compiled_object(), symbols, module.as_bitcode()


class LoadedLibrary(JITCodeLibrary):
    """Machine code from disk. Its bitcode is parsed only if other code is linked with it."""

    @classmethod
    def _unserialize(cls, codegen: Any, state: Any) -> Any:
        name, machine_code, symbols, bitcode = state
        library = cls(codegen, name)
        library._bitcode = bitcode
        library.enable_object_caching()
        library._set_compiled_object(machine_code)
        library._finalize_final_module()
        codegen._engine._defined_symbols |= symbols
        return library

    def _get_module_for_linking(self) -> Any:
        return llvmlite.binding.parse_bitcode(self._bitcode)


class HelperLibrary(KernelLibrary):
    """Code that is only linked into kernels: numba would make machine code of it as well."""

    def _optimize_final_module(self) -> None: ...

    def _finalize_final_module(self) -> None:
        self._finalized = True


class LevelCodegen(JITCPUCodegen):
    """Makes machine code for an instruction level."""

    _library_class = LoadedLibrary

    def __init__(self, level: Level) -> None:
        self._level = level
        super().__init__(f"fastknn.{level.name}")

    def _get_host_cpu_name(self) -> str:
        return self._level.cpu

    def _get_host_cpu_features(self) -> str:
        return ",".join(f"+{name}" for name in sorted(self._level.features))


class _Stopwatch:
    """Tells the user, once, why a call is slow."""

    seconds = 0.0

    @classmethod
    @contextlib.contextmanager
    def compiling(cls) -> Iterator[None]:
        start, before = time.perf_counter(), cls.seconds
        yield
        cls.seconds += time.perf_counter() - start
        if before <= 1 < cls.seconds:
            logging.getLogger("fastknn").warning(
                "fastknn is compiling kernels, which later runs will load from disk. "
                "`python -m fastknn.precompile` does that ahead of time."
            )


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    # Vector code cannot run as Python, so a switch meant for the user's code is passed over.
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled


_codegen_for = functools.cache(LevelCodegen)


# For what kernels do without: closures, `with`, array expressions and parallel loops.
_NEEDLESS_PASSES = {
    "DumpParforDiagnostics",
    "InlineClosureLikes",
    "InlineInlinables",
    "MakeFunctionToJitFunction",
    "NopythonRewrites",
    "WithLifting",
}


class LeanCompiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        [pipeline] = super().define_pipelines()
        pipeline.passes = [it for it in pipeline.passes if it[0].__name__ not in _NEEDLESS_PASSES]
        return [pipeline]


class KernelCompiler(LeanCompiler):
    def __init__(self, level: Level, *args: Any) -> None:
        super().__init__(*args)
        self._level = level

    def compile_extra(self, function: Function) -> Any:
        self.state.library = KernelLibrary(_codegen_for(self._level), function.__name__)
        self.state.library.enable_object_caching()
        with _Stopwatch.compiling():
            return super().compile_extra(function)


class KernelCache(NullCache):
    def __init__(self, function: Function, level: Level) -> None:
        self._files = KernelFiles(function.__module__, function.__name__, level.name)
        self._level = level

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if build := self._files.load(str(sig)):
            context = target_context.subtarget(_internal_codegen=_codegen_for(self._level))
            return compiler.CompileResult._rebuild(context, *pickle.loads(build))
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        if not data.library.has_dynamic_globals:  # Those are addresses in this process.
            self._files.save(str(sig), serialize.dumps(data._replace(type_annotation="")._reduce()))


class Kernel(CPUDispatcher):
    """A function that is compiled, or loaded, for the types of each call."""

    def __init__(self, function: Function, level: Level) -> None:
        pipeline = functools.partial(KernelCompiler, level)
        super().__init__(function, targetoptions=dict(_OPTIONS), pipeline_class=pipeline)
        self._cache = KernelCache(function, level)
        self._read_only_forms: set[tuple[Any, ...]] = set()

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, _jit_enabled(), gc_paused():
            return super().compile(signature)

    def _compile_for_args(self, *args: Any) -> Any:
        """One build serves read-only and writable arrays, for which numba would make two."""
        with global_compiler_lock:
            given = tuple(map(self.typeof_pyval, args))
            writable = tuple(
                t.copy(readonly=False) if isinstance(t, types.Array) else t for t in given
            )
            entry = self.compile(writable)
            if given != writable and given not in self._read_only_forms:
                self._read_only_forms.add(given)
                self._insert([kind._code for kind in given], entry, False)
            return entry

    def address(self, signature: Any) -> int:
        """Where `call_address` finds this kernel, for as long as it lives."""
        self.compile(signature.args)
        build = self.overloads[signature.args]
        if build.signature.return_type != signature.return_type:
            raise TypeError(f"{self.__name__} is {build.signature}, not {signature}")
        return int(build.library.get_pointer_to_function(build.fndesc.llvm_func_name))


def call_address(context: Any, builder: Any, address: Any, signature: Any, args: Any) -> Any:
    """Emit a call to a kernel, by its `address`."""
    convention, kinds = context.call_conv, (signature.return_type, signature.args)
    callee = builder.inttoptr(address, convention.get_function_type(*kinds).as_pointer())
    status, result = convention.call_function(builder, callee, *kinds, args)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


@functools.cache
def _build_helper(function: Function, argument_types: tuple[Any, ...], inline: bool) -> Any:
    flags, context = compiler.Flags(), cpu_target.target_context
    cpu_target.options.parse_as_flags(flags, _OPTIONS)
    flags.forceinline = inline
    flags.no_compile = flags.no_cpython_wrapper = True
    library = HelperLibrary(context.codegen(), function.__name__)
    pipeline = LeanCompiler(
        context.typing_context, context, library, argument_types, None, flags, {}
    )
    return pipeline.compile_extra(function)


def helper_call(function: Function, inline: bool) -> tuple[Function, Function]:
    """How to type a call to a helper, from its arguments' types, and how to emit it."""

    def signature_for(args: Any) -> Any:
        # Without `unliteral`, there would be one more build for each constant that is passed.
        return _build_helper(function, tuple(map(types.unliteral, args)), inline).signature

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        build = _build_helper(function, signature.args, inline)
        context.add_linking_libs([build.library])
        return context.call_internal(builder, build.fndesc, signature, args)

    return signature_for, emit


def _template(name: Any, signature_for: Function, emit: Function) -> Any:
    class Typing(AbstractTemplate):
        key = name

        def generic(self, args: Any, kws: Any) -> Any:
            return signature_for(args)

    lower_builtin(name, types.VarArg(types.Any))(emit)
    return Typing


def define_function(function: Function, signature_for: Function, emit: Function) -> None:
    """Let kernels call a global `function`."""
    infer_global(function, types.Function(_template(function, signature_for, emit)))


def method_type(owner: Any, name: str, signature_for: Function, emit: Function) -> Any:
    """The type of a method of the type `owner`, which comes first among the arguments."""

    def bound_signature(args: Any) -> Any:
        signature = signature_for((owner, *args))
        return signature.replace(args=signature.args[1:], recvr=owner, pysig=None)

    return types.BoundFunction(_template((owner, name), bound_signature, emit), owner)


def define_attributes(type_class: Any, type_of: Callable[[Any, str], Any]) -> None:
    """Give each type of a class the attributes for which `type_of` gives a type."""

    class Attributes(AttributeTemplate):
        key = type_class

        def generic_resolve(self, owner: Any, name: str) -> Any:
            return type_of(owner, name)

    infer_getattr(Attributes)
