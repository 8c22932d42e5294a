"""The machine code of the operations that numba lacks. ``compiler.py`` says what each does, in plain Python."""

from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, imputils, types
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate

CACHE_LINE = 64
"""In bytes."""


class _Reference(types.Type):
    """The address of a named tuple. Its fields read as the tuple's do."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"reference to {target.instance_class.__name__} {target._code}")

    def field(self, name: str) -> Any:
        kind = self.target[self.target.fields.index(name)]
        return _Reference(kind) if isinstance(kind, types.containers.BaseNamedTuple) else kind


@extending.register_model(_Reference)
class _Address(extending.models.PrimitiveModel):
    def __init__(self, models: Any, reference: _Reference) -> None:
        super().__init__(models, reference, models.lookup(reference.target).get_value_type().as_pointer())


@extending.infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return reference.field(name)


@imputils.lower_getattr_generic(_Reference)
def _read_field(context: Any, builder: Any, reference: _Reference, address: Any, name: str) -> Any:
    place = cgutils.gep_inbounds(builder, address, 0, reference.target.fields.index(name))
    if isinstance(kind := reference.field(name), _Reference):
        return place
    return imputils.impl_ret_borrowed(context, builder, kind, builder.load(place))


@extending.intrinsic
def by_reference(_: Any, state: Any) -> Any:
    def store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, arguments[0])

    return _Reference(state)(state), store


@extending.intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def ask(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        start = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read_into_every_cache = [cgutils.int32_t(flag) for flag in (0, 3, 1)]
        for offset in range(0, context.get_abi_sizeof(data.type.pointee), CACHE_LINE):
            builder.call(function, [builder.gep(start, [cgutils.int32_t(offset)]), *to_read_into_every_cache])

    return types.void(array, types.uint64), ask


@extending.intrinsic
def subtract(_: Any, record: Any, values: Any) -> Any:
    def at_once(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(ir.DoubleType(), len(values))
        address, vector = builder.bitcast(arguments[0], kind.as_pointer()), ir.Constant(kind, None)
        for at, value in enumerate(cgutils.unpack_tuple(builder, arguments[1])):
            vector = builder.insert_element(vector, value, cgutils.int32_t(at))
        builder.store(builder.fsub(builder.load(address, align=8), vector), address, align=8)

    return types.void(record, types.containers.UniTuple(types.float64, len(values))), at_once


def type_of(name: str) -> Any:
    """What numba takes one of these for."""
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(globals()[name])
