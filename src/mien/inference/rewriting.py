"""Rewrites of a serialized ONNX model, without the `onnx` package.

Only the fields of onnx.proto that the rewrites use are declared. Protobuf preserves all others.
Each function raises `ValueError` if `graph` is not a protobuf message.
"""

from collections.abc import Container, Iterable
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

# Each row is (message, field name, field number, field type, whether it is repeated).
_FIELDS = (
    ("Model", "graph", 7, "Graph", False),
    ("Graph", "node", 1, "Node", True),
    ("Graph", "name", 2, "string", False),
    ("Graph", "initializer", 5, "Initializer", True),
    ("Graph", "input", 11, "ValueInfo", True),
    ("Graph", "output", 12, "ValueInfo", True),
    ("Graph", "value_info", 13, "ValueInfo", True),
    ("Node", "input", 1, "string", True),
    ("Node", "output", 2, "string", True),
    ("Node", "name", 3, "string", False),
    ("Node", "op_type", 4, "string", False),
    ("Node", "attribute", 5, "Attribute", True),
    ("Attribute", "name", 1, "string", False),
    ("Attribute", "i", 3, "int64", False),
    ("Attribute", "g", 6, "Graph", False),
    ("Attribute", "ints", 8, "int64", True),
    ("Attribute", "type", 20, "int32", False),
    ("Initializer", "name", 8, "string", False),
    ("ValueInfo", "name", 1, "string", False),
    ("ValueInfo", "type", 2, "Type", False),
    ("Type", "tensor_type", 1, "Tensor", False),
    ("Tensor", "elem_type", 1, "int32", False),
    ("Tensor", "shape", 2, "Shape", False),
    ("Shape", "dim", 1, "Dimension", True),
    ("Dimension", "dim_value", 1, "int64", False),
    ("Dimension", "dim_param", 2, "string", False),
)
_SCALAR_TYPES = {
    "string": FieldDescriptorProto.TYPE_STRING,
    "int32": FieldDescriptorProto.TYPE_INT32,
    "int64": FieldDescriptorProto.TYPE_INT64,
}
# The start of the node names of `Compact.shared`.
_SHARED_SCOPE = "/shared/"
_ONNX_INT64 = 7
_INT_ATTRIBUTE, _GRAPH_ATTRIBUTE, _INTS_ATTRIBUTE = 2, 5, 7


def remove_static_shapes(graph: bytes) -> bytes:
    """Return the model with no declared shape, so that it accepts any input size."""
    model = _parse_model(graph)
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        value.type.tensor_type.ClearField("shape")
    return bytes(model.SerializeToString())


def bypass_nodes(graph: bytes, op_types: Container[str]) -> bytes:
    """Return the model with each node of `op_types` passing on its first input unchanged."""
    model = _parse_model(graph)
    for node in model.graph.node:
        if node.op_type in op_types:
            node.op_type = "Identity"
            del node.input[1:], node.attribute[:]
    return bytes(model.SerializeToString())


def add_row_selection(graph: bytes, output_name: str, rows_name: str) -> bytes:
    """Return the model with an input `rows_name`: the batch rows for which to compute one output.

    The nodes that only `output_name` needs then run on those rows alone. The model is returned
    unchanged unless those nodes form a branch that begins with convolutions, whose first axis is
    the batch.
    """
    model = _parse_model(graph)
    nodes, outputs = list(model.graph.node), {value.name: value for value in model.graph.output}
    shared = _find_ancestors(nodes, outputs.keys() - {output_name})
    branch = _find_ancestors(nodes, [output_name]) - shared
    # Tensors that depend on the input's values, and those that depend only on its shape.
    data, sizes = {value.name for value in model.graph.input}, set[str]()
    for node in nodes:
        if node.op_type != "Shape" and data.intersection(node.input):
            data.update(node.output)
        elif data.intersection(node.input) or sizes.intersection(node.input):
            sizes.update(node.output)
    branch_nodes = [node for node in nodes if branch.intersection(node.output)]
    entry_types = {n.op_type for n in branch_nodes if (data & shared).intersection(n.input)}
    if output_name not in outputs or entry_types - {"Shape"} != {"Conv"}:
        return graph

    producers = {name: node for node in nodes for name in node.output}
    added_nodes: dict[str, Any] = {}

    def select_rows(name: str) -> str:
        """Return the counterpart, for the selected rows, of a tensor from outside the branch."""
        if name in branch or not (name in data or name in sizes):
            return name
        selected_name, node = f"{rows_name}/{name}", type(nodes[0])()
        if selected_name in added_nodes:
            return selected_name
        if name in data:
            node.op_type = "Gather"
            node.input.extend([name, rows_name])
            node.output.append(selected_name)
        else:
            node.CopyFrom(producers[name])
            node.ClearField("name")
            node.input[:] = [select_rows(input_name) for input_name in node.input]
            node.output[:] = [
                f"{selected_name}/{n}" if n != name else selected_name for n in node.output
            ]
        added_nodes[selected_name] = node
        return selected_name

    for node in branch_nodes:
        node.input[:] = [select_rows(name) for name in node.input]
    # ONNX Runtime sorts the nodes topologically.
    model.graph.node.extend(added_nodes.values())
    del model.graph.value_info[:]
    rows_type = model.graph.input.add(name=rows_name).type.tensor_type
    rows_type.elem_type = _ONNX_INT64
    rows_type.shape.dim.add(dim_param=rows_name)
    for dimension in outputs[output_name].type.tensor_type.shape.dim[:1]:
        dimension.Clear()
        dimension.dim_param = rows_name
    return bytes(model.SerializeToString())


def add_row_loop(graph: bytes) -> bytes:
    """Return the model with its shared stages, if it has any, in a loop over its input's rows.

    Their activations then stay in the CPU's cache, while the later layers still read their weights
    once for each batch.
    """
    model = _parse_model(graph)
    main, nodes = model.graph, list(model.graph.node)
    if not (scope_nodes := [node for node in nodes if node.name.startswith(_SHARED_SCOPE)]):
        return graph
    input_name, output_name = main.input[0].name, scope_nodes[-1].output[0]
    axes, rows, results = (f"loop/{name}" for name in ("axes", "rows", "results"))
    main.node.add(op_type="Constant", output=[axes]).attribute.add(
        name="value_ints", type=_INTS_ATTRIBUTE, ints=[1]
    )
    main.node.add(op_type="Unsqueeze", input=[input_name, axes], output=[rows])
    loop = main.node.add(op_type="Scan", input=[rows], output=[results])
    loop.attribute.add(name="num_scan_inputs", type=_INT_ATTRIBUTE, i=1)
    _copy_row_graph(main, output_name, loop.attribute.add(name="body", type=_GRAPH_ATTRIBUTE).g)
    scope_nodes[-1].output[0] = "loop/replaced"
    main.node.add(op_type="Squeeze", input=[results, axes], output=[output_name])
    used_names = _find_ancestors(main.node, (value.name for value in main.output))
    for index in reversed(range(len(nodes))):
        if used_names.isdisjoint(nodes[index].output):
            del main.node[index]
    return bytes(model.SerializeToString())


def _copy_row_graph(source: Any, output_name: str, target: Any) -> None:
    """Copy what computes `output_name` for one row. A subgraph's tensors need new names."""
    names = {name: f"row/{name}" for name in _find_ancestors(source.node, [output_name])}
    target.name = "row"
    target.node.extend(node for node in source.node if names.keys() & node.output)
    target.initializer.extend(value for value in source.initializer if value.name in names)
    target.input.append(source.input[0])
    target.input[0].type.tensor_type.shape.dim[0].Clear()
    target.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    target.output.add(name=output_name)
    for value in (*target.initializer, *target.input, *target.output):
        value.name = names[value.name]
    for node in target.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]


def _find_ancestors(nodes: Iterable[Any], tensor_names: Iterable[str]) -> set[str]:
    """Return `tensor_names` and all that they are computed from."""
    inputs = {name: node.input for node in nodes for name in node.output}
    ancestors, pending = set[str](), list(tensor_names)
    while pending:
        if (name := pending.pop()) and name not in ancestors:
            ancestors.add(name)
            pending.extend(inputs.get(name, ()))
    return ancestors


def _parse_model(graph: bytes) -> Any:
    try:
        return _create_model_class().FromString(graph)
    except DecodeError as error:
        raise ValueError(f"not an ONNX model: {error}") from error


@cache
def _create_model_class() -> Any:
    schema = descriptor_pb2.FileDescriptorProto(name="onnx_subset.proto")
    type_names = dict.fromkeys(field[0] for field in _FIELDS)
    messages = {name: schema.message_type.add(name=name) for name in type_names}
    for message, name, number, type_name, is_repeated in _FIELDS:
        field = messages[message].field.add(name=name, number=number)
        if type_name in _SCALAR_TYPES:
            field.type = _SCALAR_TYPES[type_name]
        else:
            field.type_name = type_name
        if is_repeated:
            field.label = FieldDescriptorProto.LABEL_REPEATED
    pool = DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))
