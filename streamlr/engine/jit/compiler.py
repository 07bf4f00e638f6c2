"""Compiles the kernel as many small units, with a few entry points that Python calls."""

import gc
import importlib
from collections.abc import Callable
from copy import copy
from functools import cache, cached_property, partial
from typing import Any, cast

from numba import config, from_dtype, types
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import register_pass
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typed_passes import NativeLowering, NopythonTypeInference
from numba.core.typing.templates import Registry

from streamlr.core.records import validity
from streamlr.core.stats import jittable
from streamlr.engine.jit import intrinsics, linker
from streamlr.engine.jit.lowering import UnitLowering
from streamlr.errors import StreamlrError

_DISPATCHERS: list[Any] = []  # numba holds them only weakly

# Compiled code never allocates, so it can do without reference counts.
_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "fastmath": False,
}

# numba's passes for features that no unit uses: closures, `with`, array expressions, branches on
# types, literals, exceptions and reference counts, and for diagnostics.
_UNUSED_PASSES = {
    "with_lifting", "inline_closure_likes", "dead_branch_prune", "nopython_rewrites",
    "inline_inlinables", "inline_overloads", "make_function_op_code_to_jit_function",
    "find_literally", "literal_unroll", "LiteralPropagation", "Rewrite dynamic raises",
    "rewrite_semantic_constants", "ir_legalization", "nopython_supported_feature_validation",
    "dump_parfor_diagnostics",
}  # fmt: skip


@register_pass(mutates_CFG=True, analysis_only=False)
class _ViewTypeInference(NopythonTypeInference):  # type: ignore[misc]
    """Lets a unit return an array, which numba forbids without reference counts. All are views."""

    _name = "streamlr_type_inference"

    def run_pass(self, state: Any) -> Any:
        context, state.targetctx = state.targetctx, state.targetctx.subtarget(enable_nrt=True)
        try:
            return super().run_pass(state)
        finally:
            state.targetctx = context


@register_pass(mutates_CFG=True, analysis_only=False)
class _UnitLoweringPass(NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "streamlr_lowering", UnitLowering


_REPLACED_PASSES = {NopythonTypeInference: _ViewTypeInference, NativeLowering: _UnitLoweringPass}


class _UnitCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        codegen = copy(self.state.targetctx.codegen())
        codegen.set_env = lambda *_: None  # a unit has no machine code to write an address into
        self.state.library = linker.CodeUnit(codegen, "unit")
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (_REPLACED_PASSES.get(step, step), description)
            for step, description in pipeline.passes
            if step.name() not in _UNUSED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


class _UnitDispatcher(CPUDispatcher):  # type: ignore[misc]
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Compile once, not once more for each constant that a caller passes."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


def compiled[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Declare `function` as a unit, which only compiled code can call."""
    options = _OPTIONS | options
    unit = _UnitDispatcher(function, targetoptions=options, pipeline_class=_UnitCompiler)
    _DISPATCHERS.append(unit)
    return cast(F, unit)


def _register_jittable() -> None:
    """Let compiled code call the jittable functions of `core` by their plain names."""
    for module in "segments", "fit_statistics", "forecast":  # which import the others
        importlib.import_module(f"streamlr.core.stats.{module}")
    registry = Registry()
    checks = validity.is_value, validity.is_weight, validity.is_time, validity.is_unix_seconds
    for function, is_inline in (jittable.FUNCTIONS | dict.fromkeys(checks, True)).items():
        unit = compiled(function, forceinline=is_inline)
        registry.register_global(function, types.Dispatcher(unit))
    intrinsics.install_intrinsics()
    cpu_target.typing_context.install_registry(registry)


class EntryPoint:
    """A compiled function that Python calls, with exactly these argument types. Loaded lazily."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments
        self.group: tuple[EntryPoint, ...] = (self,)

    @cached_property
    def unit(self) -> Any:
        """The function as a unit, which a later entry point of its group may call."""
        return compiled(self.function, no_cpython_wrapper=False)

    @cached_property
    def call(self) -> Any:
        return _load_functions(self.group)[self.group.index(self)]

    def __call__(self, *arguments: Any) -> Any:
        return self.call(*arguments)


def link_together(*entry_points: EntryPoint) -> None:
    """Link `entry_points` as one program, so that the units they share are optimized once."""
    for entry in entry_points:
        entry.group = entry_points


@cache
def _load_functions(group: tuple[EntryPoint, ...]) -> list[Callable[..., Any]]:
    if config.DISABLE_JIT:
        raise StreamlrError("the engine runs only as compiled code: unset NUMBA_DISABLE_JIT")
    name = group[0].function.__name__
    with global_compiler_lock:
        program = linker.load_program(name)
        if program is None:
            program = _compile_program(group)
            linker.save_program(program, name)
        return program.functions()


def _compile_program(group: tuple[EntryPoint, ...]) -> linker.Program:
    was_enabled = gc.isenabled()
    gc.disable()  # compiling creates millions of objects, and collecting them is wasted time
    # numba writes an error message for each overload that it tries, with every field of a struct.
    full_repr, types.Record.__repr__ = types.Record.__repr__, object.__repr__
    try:
        results = []
        for entry in group:
            entry.unit.compile(entry.arguments)
            entry.unit.disable_compile()  # so that a caller converts its arguments
            results.append(entry.unit.overloads[entry.arguments])
        return linker.link_program(results)
    finally:
        types.Record.__repr__ = full_repr
        if was_enabled:
            gc.enable()


def entry_point(*arguments: Any) -> Callable[[Callable[..., Any]], EntryPoint]:
    """Return a decorator that makes an EntryPoint with these argument types."""
    return partial(EntryPoint, arguments=arguments)


def struct_array(struct: Any) -> Any:
    """Return the numba type of a contiguous array of `struct`."""
    return from_dtype(struct)[::1]


FLOATS = types.Array(types.float64, 1, "C", readonly=True)
TABLE = types.Array(types.float64, 2, "A", readonly=True)
INTS = types.int64[::1]
OUTPUT = types.float64[:, ::1]

_register_jittable()
