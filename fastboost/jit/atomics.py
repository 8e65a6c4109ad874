"""Intrinsics for threads that meet in shared memory."""

import sys
from typing import Any

from llvmlite import binding, ir
from numba import int64, types, void
from numba.core import callconv, cgutils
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
    """An intrinsic `(slots, n_tasks, *args)` that calls `lead(slots, n_tasks, code, arguments)`.

    Until `lead` returns, any thread may `call` those two addresses to run `function(task, *args)`.
    If a task raises, the others still run, and then the intrinsic raises that error.
    """

    def compiled(dispatcher: Any, *kinds: Any) -> Any:
        dispatcher.compile(kinds)
        return dispatcher.overloads[kinds]

    @intrinsic
    def launch(_: Any, job_slots: Any, n_tasks: Any, *args: Any) -> Any:
        kinds = [types.unliteral(kind) for kind in args]
        task, leader = compiled(function, int64, *kinds), compiled(lead, job_slots, *[int64] * 3)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([task.library, leader.library])
            no_error = I32(0), callconv.excinfo_ptr_t(None)
            fields = cgutils.make_anonymous_struct(builder, [values[2], *no_error])
            slot = cgutils.alloca_once_value(builder, fields)
            entry = _task_entry(context, builder.module, task, slot.type)
            addresses = [builder.ptrtoint(pointer, I64) for pointer in (entry, slot)]
            given = [values[0], values[1], *addresses]
            context.call_internal(builder, leader.fndesc, leader.signature, given)
            error = [builder.load(cgutils.gep_inbounds(builder, slot, 0, k)) for k in (1, 2)]
            status = context.call_conv._get_return_status(builder, *error)
            with cgutils.if_unlikely(builder, status.is_error):
                context.call_conv.return_status_propagate(builder, status)
            return context.get_dummy_value()

        return void(job_slots, int64, types.StarArgTuple.from_types(kinds)), generate

    return launch


def _task_entry(context: Any, module: Any, task: Any, slot_type: Any) -> Any:
    """A `_TASK`. Its slot holds the arguments, and takes the code and description of an error."""
    entry = ir.Function(module, _TASK, module.get_unique_name("task"))
    entry.linkage = "internal"
    builder = ir.IRBuilder(entry.append_basic_block())
    slot = builder.inttoptr(entry.args[0], slot_type)
    packed, code, description = (cgutils.gep_inbounds(builder, slot, 0, k) for k in range(3))
    values = [entry.args[1], *cgutils.unpack_tuple(builder, builder.load(packed))]
    status, _ = context.call_internal_no_propagate(builder, task.fndesc, task.signature, values)
    with cgutils.if_unlikely(builder, status.is_error):
        builder.store(status.code, code)
        builder.store(status.excinfoptr, description)
    builder.ret_void()
    return entry
