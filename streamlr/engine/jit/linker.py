"""Links compiled units into one program, optimizes it as a whole, and caches the machine code."""

import pickle
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

from streamlr.engine.jit import cache

# LLVM options, with our value and the default. The kernel's loops are short, so plain vector loops
# both run and compile faster than unrolled ones. Vectors stay at LLVM's 256 bits: 512 lower the
# clock of some CPUs, which made Python's share of the work a fifth slower.
_LOOP_OPTIONS = {
    "force-vector-interleave": (1, 0),
    "unroll-runtime": ("false", "true"),
    "unroll-full-max-count": (9, 2**32 - 1),
    "enable-epilogue-vectorization": ("false", "true"),
}


class Program(NamedTuple):
    library: Any
    entries: list[tuple[Any, Any]]
    """numba's descriptor and environment for each entry point."""

    def functions(self) -> list[Callable[..., Any]]:
        context = cpu_target.target_context
        return [context.get_executable(self.library, *entry) for entry in self.entries]


class CodeUnit(JITCodeLibrary):  # type: ignore[misc]
    """A function's LLVM IR, which is optimized only once it is linked into a program.

    By default numba optimizes each function again at every level of its callers, and emits machine
    code for each. That is slower, and the compiling process would call those copies, which sum in
    another order than the code that later processes load from the cache.
    """

    def add_llvm_module(self, module: Any) -> None:
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _LinkedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A library of linked units, in which only the `exported` functions are visible."""

    exported: set[str]

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.name not in self.exported:
                function.linkage = "internal"
        passes, builder = _disable_gathers(self._codegen)._module_pass_manager(slp_vectorize=True)
        for name, (value, _) in _LOOP_OPTIONS.items():
            llvm.set_option("", f"-{name}={value}")
        try:
            passes.run(self._final_module, builder)
        finally:
            for name, (_, default) in _LOOP_OPTIONS.items():
                llvm.set_option("", f"-{name}={default}")


def _disable_gathers(codegen: Any) -> Any:
    """Return a copy of `codegen` that emits no vector gathers, which are slower than loops."""
    codegen, features = copy(codegen), codegen._tm_features
    if "+avx2" in features:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        features += ",+prefer-no-gather,+prefer-no-scatter"
        codegen._tm = target.create_target_machine(codegen._get_host_cpu_name(), features)
    return codegen


def _merge_units(units: list[CodeUnit]) -> Any:
    """Return one module with all `units`. Adding them one by one would take quadratic time."""
    if len(units) == 1:
        return units[0]._final_module.clone()
    merged = _merge_units(units[: len(units) // 2])
    merged.link_in(_merge_units(units[len(units) // 2 :]))
    return merged


def link_program(results: Sequence[Any]) -> Program:
    """Link the compiled entry points in `results`, and each unit that they reach, once."""
    reached = [result.library for result in results]
    for library in reached:
        if isinstance(library, CodeUnit):
            called = dict.fromkeys(library._linking_libraries)
            reached += [callee for callee in called if callee not in reached]
    linked = _LinkedLibrary(cpu_target.target_context.codegen(), "whole")
    linked.enable_object_caching()
    linked.exported = {result.fndesc.llvm_cpython_wrapper_name for result in results}
    units = [library for library in reached if isinstance(library, CodeUnit)]
    linked._final_module.link_in(_merge_units(units))
    for library in reached:
        if library not in units:
            linked.add_linking_library(library)
    linked.finalize()
    for result in results:
        # No longer needed, and not picklable.
        result.fndesc.typemap = result.fndesc.calltypes = None
    return Program(linked, [(result.fndesc, result.environment) for result in results])


def load_program(name: str) -> Program | None:
    """Load the cached program of this name, or return None if there is no intact one."""
    data = cache.read_program(name)
    if data is None:
        return None
    code, entries = pickle.loads(data)
    return Program(cpu_target.target_context.codegen().unserialize_library(code), entries)


def save_program(program: Program, name: str) -> None:
    """Store the program in the cache under this name."""
    code = program.library.serialize_using_object_code()
    cache.write_program(name, pickle.dumps((code, program.entries)))
