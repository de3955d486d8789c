"""Seeded small changes to the rewrites' own cases. Many give an invalid model, which the caller drops."""

import re

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import rewrite_cases

# ONNX Runtime writes a training BatchNormalization's statistics over its inputs.
_TITLES = sorted(title for title in rewrite_cases.CASES if not re.search("large filter|training, and", title))
_SWITCHES = {"keepdims", "allowzero", "transA", "transB", "new_axis", "noop_with_empty_axes"}
_KIN = [
    ["Add", "Sub", "Mul", "Div", "Max", "Min"],
    ["Neg", "Abs", "Relu", "Sigmoid", "Tanh", "Erf", "Identity", "Softmax", "Sin", "Cos"],
    ["Squeeze", "Unsqueeze", "Reshape", "Expand", "Tile", "Gather"],
    ["MatMul", "Gemm"],
    ["Conv", "ConvTranspose"],
    ["ReduceMean", "ReduceMax", "ReduceL2"],
]


class Mutator:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.model = rewrite_cases.model_of(self.pick(_TITLES))
        self.graph = self.model.graph

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def near(self, number):
        if isinstance(number, float):
            return self.pick([0.0, 1.0, -1.0, 0.5, 2.0, 3.0, number * 1.01, -number])
        return self.pick([0, 1, -1, 2, -2, min(number, 2**62) + 1, number - 1, -number])

    def attribute(self):
        attribute = self.pick([attribute for node in self.graph.node for attribute in node.attribute])
        if attribute.ints and self.random.random() < 0.5:
            attribute.ints[:] = self.random.permutation(attribute.ints)
        elif attribute.ints:
            place = self.random.integers(len(attribute.ints))
            attribute.ints[place] = self.near(attribute.ints[place])
        elif attribute.name in _SWITCHES:
            attribute.i = 1 - attribute.i
        elif attribute.name == "to":
            attribute.i = self.pick([1, 6, 7, 9, 11])
        elif attribute.type == attribute.INT:
            attribute.i = self.near(attribute.i)
        elif attribute.type == attribute.FLOAT:
            attribute.f = self.near(attribute.f)

    def new_attribute(self):
        node = self.pick(self.graph.node)
        schema = onnx.defs.get_schema(node.op_type, self.model.opset_import[0].version)
        name = self.pick(
            sorted(
                schema.attributes.keys()
                - {"stash_type", "training_mode"}
                - {given.name for given in node.attribute}
            )
        )
        choices = {
            "INT": [1, 0, -1],
            "FLOAT": [0.5, 2.0],
            "INTS": [[2], [1, 2], [1, 0]],
            "STRING": ["SAME_UPPER", "edge"],
        }
        choices["INT"] = [0, 1] if name in _SWITCHES else choices["INT"]
        node.attribute.append(
            helper.make_attribute(name, self.pick(choices[schema.attributes[name].type.name]))
        )

    def edit_constant(self, edit):
        tensor = self.pick(self.graph.initializer)
        tensor.CopyFrom(numpy_helper.from_array(edit(numpy_helper.to_array(tensor).copy()), tensor.name))

    def element(self):
        def edit(array):
            place = self.random.integers(array.size)
            array.flat[place] = self.near(array.flat[place].item())
            return array

        self.edit_constant(edit)

    def constant_shape(self):
        self.edit_constant(
            self.pick([np.squeeze, np.transpose, lambda a: a[None], lambda a: a[..., None], lambda a: a[:1]])
        )

    def constant_to_input(self):
        tensor = self.pick(
            [tensor for tensor in self.graph.initializer if tensor.data_type == TensorProto.FLOAT]
        )
        self.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        self.graph.initializer.remove(tensor)

    def input_shape(self):
        if any(value.name == "e" for value in self.graph.input):
            raise ValueError("ONNX Runtime does not check an empty tensor against its neighbours")
        dims = self.pick(self.graph.input).type.tensor_type.shape.dim
        dim = dims.add() if self.random.random() < 0.15 else self.pick(dims)
        size = self.pick([1, 2, 3, 4, "n", "m", "other", None])
        dim.Clear()
        if size:
            setattr(dim, "dim_value" if isinstance(size, int) else "dim_param", size)

    def swap_inputs(self):
        node = self.pick([node for node in self.graph.node if len(node.input) > 1])
        node.input[0], node.input[1] = node.input[1], node.input[0]

    def rewire(self):
        place = self.random.integers(len(self.graph.node))
        earlier = [value.name for value in self.graph.input] + [
            node.output[0] for node in self.graph.node[:place]
        ]
        inputs = self.graph.node[place].input
        inputs[self.random.integers(len(inputs))] = self.pick(earlier)

    def other_op(self):
        node = self.pick(self.graph.node)
        node.op_type = self.pick(self.pick([kin for kin in _KIN if node.op_type in kin]))

    def insert(self):
        place = self.random.integers(len(self.graph.node))
        outputs = self.graph.node[place].output
        name, outputs[0] = outputs[0], f"{outputs[0]}.before{len(self.graph.node)}"
        op = self.pick(["Identity", "Neg", "Relu", "Transpose", "Flatten"])
        self.graph.node.insert(place + 1, helper.make_node(op, [outputs[0]], [name]))

    def expose(self):
        name = self.pick(self.pick(self.graph.node).output)
        if name not in [output.name for output in self.graph.output]:
            self.graph.output.add(name=name)

    def opset(self):
        self.model.opset_import[0].version = self.pick([9, 11, 12, 13, 14, 17, 18, 20, 23])

    def in_doubles(self):
        for value in self.graph.input:
            if value.type.tensor_type.elem_type == TensorProto.FLOAT:
                value.type.tensor_type.elem_type = TensorProto.DOUBLE
        for tensor in self.graph.initializer:
            if tensor.data_type == TensorProto.FLOAT:
                tensor.CopyFrom(
                    numpy_helper.from_array(numpy_helper.to_array(tensor).astype(float), tensor.name)
                )

    def mutant(self):
        changes = [self.attribute, self.element, self.input_shape, self.constant_shape] * 2
        changes += [self.new_attribute, self.constant_to_input, self.swap_inputs, self.rewire, self.other_op]
        changes += [self.insert, self.expose, self.opset, self.in_doubles]
        left = self.pick([1, 1, 2, 3])
        while left:
            try:
                self.pick(changes)()
                left -= 1
            except (ValueError, IndexError, KeyError, OverflowError, onnx.defs.SchemaError):
                pass  # The model has nothing of that kind to change.
        return self.model
