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
    body, arguments = _jitted(function), _arguments(types.Tuple([_numba_type(form) for form in forms]))
    signature = _RESULTS[result](types.CPointer(types.int64))
    entry = numba.cfunc(signature, **_OPTIONS)(lambda words: body(*arguments(words)))
    module = llvm.parse_assembly(entry.inspect_llvm())
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name == entry.native_name:
            symbol.name = ENTRY
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
    machine = target_machine()
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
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


def _arguments(tuple_type: types.BaseTuple) -> Any:
    """A function that reads arguments of these types from their words."""

    def generate(context: Any, builder: ir.IRBuilder, _: object, given: Sequence[ir.Value]) -> ir.Value:
        values = [
            _value(context, builder, value_type, _word(builder, given[0], n)) for n, value_type in enumerate(tuple_type)
        ]
        return context.make_tuple(builder, tuple_type, values)

    return intrinsic(lambda _, words: (tuple_type(words), generate))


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
