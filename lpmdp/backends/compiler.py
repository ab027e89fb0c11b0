"""Runs numba's compiler without the work that gains a kernel nothing. That halves the wait for the first solve.

Kernels are loops over plain arrays, while numba's defaults are made for any function:

=====================================================  ===============================================================
numba's default                                        Here
=====================================================  ===============================================================
A function that another calls becomes machine code     It is only translated, and then inlined into its caller
LLVM optimises three times, to prune reference counts  Once, if the kernel allocates nothing, and with no unrolling
The wrapper that unpacks the arguments is optimised    It is not
Each use of an operator tries all of its overloads     The result is kept for each combination of types
Passes for closures and array expressions              They are left out
=====================================================  ===============================================================

Nothing that is changed here outlasts the compilation of a kernel, so the user's own numba is left alone.
"""

import gc
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import numba
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils, compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

_NEEDLESS_PASSES = {"InlineClosureLikes", "NopythonRewrites", "DeadBranchPrune"}
_WRAPPER = "_ZN7cpython"  # how the name of a wrapper begins


def entry_point(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """The function for Python to call. It is compiled on first use, and kept on disk if possible."""
    compile_with = partial(numba.njit, no_cfunc_wrapper=True, pipeline_class=_Pipeline, **options)
    try:
        return compile_with(cache=True)(function)
    except RuntimeError:  # no cache folder is writable
        return compile_with()(function)


def subroutine(function: Callable[..., Any], options: dict[str, Any], translations: dict[Any, Any]) -> Any:
    """The function for other kernels to call. ``translations`` gains an entry for each signature that they use."""
    options = options | {"nopython": True, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

    def translate(signature: Any) -> Any:
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), options)
        flags.no_compile = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        library = _Fragment(cpu_target.target_context.codegen(), function.__qualname__)
        return compiler.compile_extra(*contexts, function, signature, None, flags, {}, library, _Pipeline)

    def type_call(context: Any, *arguments: Any) -> Any:
        signature = tuple(map(types.unliteral, arguments))  # LLVM folds a constant after inlining
        if signature not in translations:
            translations[signature] = translate(signature)
        callee = translations[signature]

        def emit(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            context.add_linking_libs([callee.library])
            values = cgutils.unpack_tuple(builder, packed[0])
            return context.call_internal(builder, callee.fndesc, callee.signature, values)

        return callee.signature.return_type(types.StarArgTuple.from_types(signature)), emit

    return extending.intrinsic(type_call)


def _prefetch(context: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, array, *arguments)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [address, *map(cgutils.int32_t, (0, 3, 1))])  # to read, into every cache, as data

    return types.void(array, types.intp), emit


def _on_two_runs(libc_function: str, result: Any) -> Any:
    """``memcpy`` or ``memcmp`` on runs of two arrays. If ``result`` is a boolean, it is whether that returns 0."""

    def type_call(context: Any, one: Any, place: Any, other: Any, start: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            runs = _address(context, builder, one, *arguments[:2]), _address(context, builder, other, *arguments[2:4])
            size = builder.mul(arguments[4], cgutils.intp_t(one.dtype.bitwidth // 8))
            returned = cgutils.voidptr_t if result is types.void else cgutils.int32_t
            kind = ir.FunctionType(returned, [cgutils.voidptr_t, cgutils.voidptr_t, cgutils.intp_t])
            value = builder.call(cgutils.get_or_insert_function(builder.module, kind, libc_function), [*runs, size])
            return None if result is types.void else cgutils.is_null(builder, value)

        fits = one.dtype == other.dtype and one.layout == other.layout == "C"
        return (result(one, types.intp, other, types.intp, types.intp), emit) if fits else None

    return type_call


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    entry = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(entry, cgutils.voidptr_t)


INTRINSICS = {
    "prefetch": extending.intrinsic(_prefetch),
    "copy_entries": extending.intrinsic(_on_two_runs("memcpy", types.void)),
    "same_entries": extending.intrinsic(_on_two_runs("memcmp", types.boolean)),
}
"""The compiled forms of the primitives in `lpmdp.backends.jit`."""


class _LeanLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The code of a kernel that counts no references."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.name.startswith(_WRAPPER):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization, tuning.slp_vectorization, tuning.loop_unrolling = True, False, False
        builder = binding.create_pass_builder(self.codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class _Fragment(_LeanLibrary):
    """The code of a subroutine, which is optimised and made machine code only as a part of its caller."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Pipeline(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        (passes,) = super().define_pipelines()
        passes.passes = [entry for entry in passes.passes if entry[0].__name__ not in _NEEDLESS_PASSES]
        passes.finalize()
        return [passes]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        if state.library is not None:  # a subroutine, so its caller is being compiled
            return super().compile_extra(function)
        _announce()
        if not state.flags.nrt:
            state.library = _LeanLibrary(state.targetctx.codegen(), function.__qualname__)
            state.library.enable_object_caching()
        with _without_garbage_collection(), _remembering_operators(state.typingctx):
            return super().compile_extra(function)


@cache
def _announce() -> None:
    """Prints one notice, if stderr is a terminal."""
    if sys.stderr is not None and sys.stderr.isatty():
        print("lpmdp: compiling kernels for large models, once after installing...", file=sys.stderr)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The compiler makes millions of objects that live until it ends, and collections would walk them many times."""
    with ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        yield


_resolved: dict[Any, Any] = {}  # the signature of an operator, by the types of its operands


@contextmanager
def _remembering_operators(context: Any) -> Iterator[None]:
    """numba holds its lock while it compiles, so no other function sees these replacements."""

    def resolve(operation: Any, context: Any, operands: Any, keywords: Any) -> Any:
        if (key := (operation, *operands)) not in _resolved:
            _resolved[key] = type(operation).get_call_type(operation, context, operands, keywords)
        return _resolved[key]

    operations = [context.resolve_value_type(function) for function in (operator.getitem, operator.setitem, min, max)]
    with ExitStack() as stack:
        for operation in operations:
            operation.get_call_type = partial(resolve, operation)
            stack.callback(delattr, operation, "get_call_type")
        yield
