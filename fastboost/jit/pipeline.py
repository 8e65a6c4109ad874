"""Numba's compiler, made to optimise each kernel once.

Left alone, Numba optimises every function and makes machine code of it, and then does both again
inside each caller, so a loop that lies ten calls deep is compiled ten times. Here a function that
only compiled code calls is a *part*, which stays LLVM IR until a kernel links it.
"""

import gc
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.untyped_passes import InlineClosureLikes


class KernelCompiler(Compiler):
    def define_pipelines(self) -> list[Any]:
        """Without a slow pass that serves only closures and comprehensions."""
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] is not InlineClosureLikes]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        # The compiler makes millions of objects that stay alive, and each collection visits all.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class PartCompiler(KernelCompiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Part(self.state.targetctx.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        result.fndesc.typemap = result.fndesc.calltypes = None  # large, and of no more use
        return result._replace(type_annotation=None, metadata={})


class _Part(JITCodeLibrary):
    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self.finalize()
        return 0

    def _get_module_for_linking(self) -> Any:
        """With all that it calls, directly or not."""
        reached = [self]
        for library in reached:
            if isinstance(library, _Part):
                reached += [
                    c for c in dict.fromkeys(library._linking_libraries) if c not in reached
                ]
        whole = self._final_module.clone()
        for library in reached[1:]:
            if isinstance(library, _Part):
                whole.link_in(library._final_module, preserve=True)
        for library in reached:  # last, since only what is already called is taken from them
            if not isinstance(library, _Part):
                whole.link_in(library._get_module_for_linking(), preserve=True)
        for function in whole.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = Linkage.linkonce_odr  # other parts may bring it too
        return whole

    @property
    def codegen(self) -> Any:
        """Numba asks it to store a pointer in the machine code, of which there is none."""
        return SimpleNamespace(set_env=lambda name, environment: None)
