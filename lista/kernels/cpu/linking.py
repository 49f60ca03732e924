"""Optimise and translate a helper only once, as a part of the kernel that calls it.

By itself, numba does both for each helper, and again at every level of calls above that helper.
"""

from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler


class _Library(codegen.JITCodeLibrary):
    _final_module: Any
    _linking_libraries: list[Any]

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes, builder = self._codegen._function_pass_manager()
        for function in module.functions:
            if not function.is_declaration:
                passes.run(function, builder)


class _Helper(_Library):
    def finalize(self) -> None:
        """Set its code aside for linking. The engine gets only the variable that numba sets."""
        self._finalized = True
        self._shared_module = self._get_module_for_linking()
        names = (variable.name for variable in self._final_module.global_variables)
        variables = (f'@"{name}" = common global i64 0' for name in names if "NumbaEnv" in name)
        self._final_module = binding.parse_assembly("\n".join(variables))
        self._finalize_final_module()


class _Kernel(_Library):
    def finalize(self) -> None:
        called: dict[Any, None] = {}

        def visit(library: Any) -> None:
            if library not in called:
                for callee in library._linking_libraries if isinstance(library, _Helper) else ():
                    visit(callee)
                called[library] = None

        for library in self._linking_libraries:
            visit(library)
        # Callers first: the linker takes only functions that are already wanted.
        self._linking_libraries = list(reversed(called))
        super().finalize()


class KernelCompiler(compiler.Compiler):
    library_type: type = _Kernel

    def compile_extra(self, function: Any) -> Any:
        library = self.library_type(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        self.state.library = library
        return super().compile_extra(function)


class HelperCompiler(KernelCompiler):
    library_type = _Helper
