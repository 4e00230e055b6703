"""Turns a kernel into machine code that stands alone. Nothing else imports Numba."""

import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic

from scanjudge.metrics.compiled import primitives
from scanjudge.metrics.compiled.primitives import ENTRY, Form, target_machine

_OPTIONS = {"error_model": "numpy", "_nrt": False}
_RESULTS = {"int": types.int64, "float": types.float64, "bool": types.boolean, "None": types.void}
_WORD = ir.IntType(64)
# Where NumPy's C interface keeps these in an array, in words from the object's start.
_DATA, _SHAPE, _STRIDES = (object.__basicsize__ // 8 + field for field in (0, 2, 3))


def machine_code(function: Callable[..., object], forms: Sequence[Form], result: str) -> bytes:
    """An object file whose `ENTRY` is given a word for each argument: a number, or the address of a NumPy array."""
    argument_types = tuple(map(_numba_type, forms))
    body = _jitted(function)
    body.compile(_RESULTS[result](*argument_types))
    compiled = body.overloads[argument_types]
    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    module.link_in(llvm.parse_assembly(str(_entry(compiled))))
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name != ENTRY and not symbol.is_declaration:
            symbol.linkage = "internal"
    machine = target_machine()
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)  # Numba has optimised the body already
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    needed = [symbol.name for symbol in (*module.functions, *module.global_variables) if symbol.is_declaration]
    if foreign := [name for name in needed if not name.startswith("llvm.")]:
        raise TypeError(f"the kernel {function.__name__} may raise, or calls a library: it needs {', '.join(foreign)}")
    return bytes(machine.emit_object(module))


def _jitted(function: Callable[..., object]) -> Any:
    """With Numba's versions of the primitives and helpers that it names."""
    names = dict(function.__globals__)
    for name in function.__code__.co_names:
        if callable(used := names.get(name)) and (used in _JITTED or hasattr(used, "is_inlined")):
            names[name] = _JITTED.get(used) or _JITTED.setdefault(used, _jitted(used))
    copy = FunctionType(function.__code__, names)
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(copy)


def _numba_type(form: Form) -> types.Type:
    if isinstance(form, tuple):
        dtype, ndim, is_contiguous = form
        return types.Array(numba.from_dtype(dtype), ndim, "C" if is_contiguous else "A")
    return types.float64 if form is float else types.int64


def _entry(compiled: Any) -> ir.Module:
    """Reads the arguments from their words and calls the kernel. As Python, this would take as long as a small one."""
    context, signature = compiled.target_context, compiled.signature
    has_result = signature.return_type != types.void
    result_type = context.get_argument_type(signature.return_type) if has_result else ir.VoidType()
    module = context.create_module(ENTRY)
    entry = ir.Function(module, ir.FunctionType(result_type, [_WORD.as_pointer()]), ENTRY)
    builder = ir.IRBuilder(entry.append_basic_block())
    values = [
        _value(context, builder, value_type, _word(builder, entry.args[0], n))
        for n, value_type in enumerate(signature.args)
    ]
    body = context.declare_function(module, compiled.fndesc)
    status, result = context.call_conv.call_function(builder, body, signature.return_type, signature.args, values)
    with builder.if_then(status.is_error):  # this call remains only in a kernel that may raise
        builder.call(ir.Function(module, ir.FunctionType(ir.VoidType(), []), "exceptions"), [])
    if has_result:
        builder.ret(context.get_value_as_argument(builder, signature.return_type, result))
    else:
        builder.ret_void()
    return module


def _word(builder: ir.IRBuilder, words: ir.Value, index: int) -> ir.Value:
    return builder.load(builder.gep(words, [_WORD(index)]))


def _value(context: Any, builder: ir.IRBuilder, value_type: types.Type, word: ir.Value) -> ir.Value:
    if not isinstance(value_type, types.Array):
        return builder.bitcast(word, context.get_value_type(value_type))
    fields = builder.inttoptr(word, _WORD.as_pointer())

    def per_axis(field: int) -> list[ir.Value]:
        words = builder.inttoptr(_word(builder, fields, field), _WORD.as_pointer())
        return [_word(builder, words, axis) for axis in range(value_type.ndim)]

    data = builder.inttoptr(_word(builder, fields, _DATA), context.get_data_type(value_type.dtype).as_pointer())
    return _array(context, builder, value_type, data, per_axis(_SHAPE), per_axis(_STRIDES))


def _array(
    context: Any, builder: ir.IRBuilder, array_type: types.Array, data: ir.Value, shape: object, strides: object
) -> ir.Value:
    array = context.make_array(array_type)(context, builder)
    itemsize = context.get_abi_sizeof(context.get_data_type(array_type.dtype))
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None)
    return array._getvalue()


def _local_array(_: object, size: types.IntegerLiteral, dtype: types.NumberClass) -> object:
    array_type = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: ir.IRBuilder, *_: object) -> ir.Value:
        element = context.get_data_type(array_type.dtype)
        data = cgutils.alloca_once(builder, element, size.literal_value)
        shape, strides = [_WORD(size.literal_value)], [_WORD(context.get_abi_sizeof(element))]
        return _array(context, builder, array_type, data, shape, strides)

    return array_type(size, dtype), generate


def _word_at(_: object, data: types.Array, byte: types.Integer) -> object:
    def generate(context: Any, builder: ir.IRBuilder, _: object, given: Sequence[ir.Value]) -> ir.Value:
        place = builder.gep(context.make_array(data)(context, builder, given[0]).data, [given[1]])
        return builder.load(builder.bitcast(place, _WORD.as_pointer()), align=1)

    return (types.int64(data, types.int64), generate) if data == types.uint8[::1] else None


def _instruction(name: str) -> object:
    """LLVM's function of one number. For a root, Numba would call the C library, which a process need not have."""

    def generate(_: object, builder: ir.IRBuilder, __: object, given: Sequence[ir.Value]) -> ir.Value:
        return builder.call(builder.module.declare_intrinsic(name, [given[0].type]), given)

    return intrinsic(lambda _, number: (number(number), generate))


_JITTED: dict[object, object] = {
    math.sqrt: _instruction("llvm.sqrt"),
    primitives.count_ones: _instruction("llvm.ctpop"),
    primitives.trailing_zeros: numbers.trailing_zeros,
    primitives.leading_zeros: numbers.leading_zeros,
    primitives.word_at: intrinsic(_word_at),
    primitives.local_array: intrinsic(prefer_literal=True)(_local_array),
}
