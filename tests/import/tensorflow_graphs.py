"""Writes small GraphDefs without TensorFlow, also ones that it would not write."""

import struct

FLOAT, INT32, STRING, BOOL = 1, 3, 7, 10


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag, value):
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    if isinstance(value, float):
        return varint(tag << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(tag << 3 | 2) + varint(len(data)) + data


def fields(tag, values):
    return b"".join(field(tag, value) for value in values)


def shape(*extents):
    return fields(2, [field(1, extent) for extent in extents])


def node(name, op, *inputs, **attributes):
    entries = [field(1, key) + field(2, value) for key, value in attributes.items()]
    return field(1, name) + field(2, op) + fields(3, inputs) + fields(5, entries)


def placeholder(name, *extents, dtype=FLOAT, default=None):
    op, inputs = ("PlaceholderWithDefault", [default]) if default else ("Placeholder", [])
    return node(name, op, *inputs, dtype=field(6, dtype), shape=field(7, shape(*extents)))


def constant(name, values, *extents, dtype=FLOAT):
    listed = fields({FLOAT: 5, INT32: 7, BOOL: 11}[dtype], values)
    tensor = field(1, dtype) + field(2, shape(*extents)) + listed
    return node(name, "Const", dtype=field(6, dtype), value=field(8, tensor))


def call(name, function_name, *inputs):
    return node(name, "PartitionedCall", *inputs, f=field(10, field(1, function_name)))


def function(name, nodes, result):
    """Its argument is named "x"."""
    signature = field(1, name) + field(2, field(1, "x")) + field(3, field(1, "y"))
    return field(1, signature) + fields(3, nodes) + field(4, field(1, "y") + field(2, result))


def graph(*nodes, functions=()):
    return fields(1, nodes) + field(2, fields(1, functions))
