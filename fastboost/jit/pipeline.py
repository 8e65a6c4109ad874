"""Numba's compiler, made to optimise each kernel once.

Left alone, Numba optimises every function and makes machine code of it, and then does both again
inside each caller, so a loop that lies ten calls deep is compiled ten times. Here a function that
only compiled code calls is a *part*, which stays LLVM IR until a kernel links it.
"""

import gc
from types import SimpleNamespace
from typing import Any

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
        return super().compile_extra(function)


class _Part(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        """Numba asks it to store a pointer in the machine code, of which there is none."""
        return SimpleNamespace(set_env=lambda name, environment: None)
