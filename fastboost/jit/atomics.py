"""Intrinsics for threads that meet in shared memory."""

import sys
from typing import Any

from llvmlite import binding, ir
from numba import int64, types, void
from numba.core import cgutils
from numba.extending import intrinsic

from fastboost.jit.llvm import ARRAY, I32, I64, call_named, instruction

_TASK = ir.FunctionType(ir.VoidType(), [I64, I64])  # (address of the arguments, task number)


@instruction(int64, ARRAY, int64)
def load(builder: Any, words: Any, index: Any) -> Any:
    """Read `words[index]`, and see all that its writer wrote before it."""
    return builder.load_atomic(builder.gep(words, [index]), "acquire", 8)


@instruction(void, ARRAY, int64, int64)
def store(builder: Any, words: Any, index: Any, value: Any) -> None:
    """Write `words[index]`, after all earlier writes."""
    builder.store_atomic(value, builder.gep(words, [index]), "release", 8)


@instruction(int64, ARRAY, int64, int64)
def raise_to(builder: Any, words: Any, index: Any, value: Any) -> Any:
    """Raise `words[index]` to at least `value`, and return what it was."""
    return builder.atomic_rmw("max", builder.gep(words, [index]), value, "acq_rel")


@instruction(void)
def pause(builder: Any) -> None:
    """Tell the processor that this loop only waits."""
    if binding.get_process_triple().startswith("x86_64"):
        call_named(builder, "llvm.x86.sse2.pause", ir.VoidType())


@instruction(void)
def yield_core(builder: Any) -> None:
    """Let another thread have this core."""
    call_named(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)


@instruction(void, int64, int64, int64)
def call(builder: Any, code: Any, arguments: Any, task: Any) -> None:
    """Run one task of a function that `launcher` has bound."""
    builder.call(builder.inttoptr(code, _TASK.as_pointer()), [arguments, task])


def launcher(function: Any, lead: Any) -> Any:
    """An intrinsic `(board, n_tasks, *args)` that calls `lead(board, n_tasks, code, arguments)`.

    Until `lead` returns, any thread may `call` those two addresses to run `function(task, *args)`.
    """

    def compiled(dispatcher: Any, *kinds: Any) -> Any:
        dispatcher.compile(kinds)
        return dispatcher.overloads[kinds]

    def invoke(context: Any, builder: Any, callee: Any, *values: Any) -> None:
        context.add_linking_libs([callee.library])
        context.call_internal_no_propagate(builder, callee.fndesc, callee.signature, values)

    @intrinsic
    def launch(_: Any, board: Any, n_tasks: Any, *args: Any) -> Any:
        kinds = [types.unliteral(kind) for kind in args]
        task, leader = compiled(function, int64, *kinds), compiled(lead, board, *[int64] * 3)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            slot = cgutils.alloca_once_value(builder, values[2])
            entry = ir.Function(builder.module, _TASK, builder.module.get_unique_name("task"))
            entry.linkage = "internal"
            body = ir.IRBuilder(entry.append_basic_block())
            packed = body.load(body.inttoptr(entry.args[0], slot.type))
            invoke(context, body, task, entry.args[1], *cgutils.unpack_tuple(body, packed))
            body.ret_void()

            addresses = [builder.ptrtoint(pointer, I64) for pointer in (entry, slot)]
            invoke(context, builder, leader, values[0], values[1], *addresses)
            return context.get_dummy_value()

        return void(board, int64, types.StarArgTuple.from_types(kinds)), generate

    return launch
