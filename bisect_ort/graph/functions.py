"""The body of a function, written out for one call."""

from onnx import FunctionProto, ModelProto, NodeProto, helper

from bisect_ort.graph.protos import bodies, walk


def function_of(model: ModelProto, call: NodeProto) -> FunctionProto | None:
    wanted = (call.domain, call.op_type, call.overload)
    return next((found for found in model.functions if (found.domain, found.name, found.overload) == wanted), None)


def instantiate(function: FunctionProto, call: NodeProto, prefix: str) -> list[NodeProto]:
    """Nodes that do what `call` does, in the function's order. Their own values get the `prefix`."""
    names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, call.input, strict=False))
    passed_through = []
    for formal, actual in zip(function.output, call.output, strict=False):
        if actual and formal in names:
            passed_through.append(helper.make_node("Identity", [names[formal]], [actual]))
        elif actual:
            names[formal] = actual

    def actual_name(name: str) -> str:
        return names.get(name, prefix + name)

    copy = FunctionProto(node=function.node)
    arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    for node in list(walk(copy.node)):
        node.input[:] = map(actual_name, list(node.input))
        node.output[:] = map(actual_name, list(node.output))
        for body in bodies(node).values():
            for values in (body.input, body.output, body.value_info, body.initializer):
                for value in values:
                    value.name = actual_name(value.name)
        for attribute in [found for found in node.attribute if found.ref_attr_name]:
            if attribute.ref_attr_name in arguments:
                name = attribute.name
                attribute.CopyFrom(arguments[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
    return [*copy.node, *passed_through]
