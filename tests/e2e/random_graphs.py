"""Seeded random graphs, made of the patterns that passes rewrite and of their near misses."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

BATCH = 3  # No fixed dimension is a multiple of it, so it can be told from them.


class Generator:
    """Tracks each value's shape by computing an array of that shape with NumPy."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers = [], []
        self.shapes = {"x": (BATCH, *self.pick([(2, 4), (1, 4, 2), (4, 1), (2, 2, 2)]))}

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def constant(self, array):
        name = f"k{len(self.initializers)}_{len(self.nodes)}"
        if self.random.random() < 0.5:
            self.initializers.append(numpy_helper.from_array(array, name))
        else:
            self.nodes.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array)))
        return name

    def ints(self, *numbers):
        return self.constant(np.array(numbers, np.int64))

    def weight(self, shape, fills=(0, 1, None, None)):
        fill = self.pick(fills)
        array = self.random.uniform(0.5, 1.5, shape) if fill is None else np.full(shape, fill)
        return self.constant(array.astype(np.float32))

    def node(self, op, inputs, shape=None, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        if shape is not None:
            self.shapes[name] = tuple(shape)
        return name

    def unary(self, x, shape):
        self.node(self.pick(["Identity", "Relu", "Neg", "Dropout", "Abs"]), [x], shape)

    def cast(self, x, shape):
        between = self.node("Cast", [x], to=self.pick([TensorProto.FLOAT, TensorProto.DOUBLE]))
        # ONNX Runtime fails on two casts in a row if a body reads their result.
        self.node("CastLike", [self.node("Neg", [between]), x], shape)

    def binary(self, x, shape):
        other_shape = [1] * self.pick([0, 0, 1]) + [
            1 if size % BATCH == 0 else self.pick([size, 1]) for size in shape
        ]
        other_shape = other_shape[self.random.integers(len(other_shape) + 1) :]
        inputs = [x, self.pick([x, self.weight(other_shape)])]
        result = np.broadcast_shapes(shape, other_shape) if inputs[1] != x else shape
        self.node(self.pick(["Add", "Sub", "Mul", "Max"]), inputs[:: self.pick([1, -1])], result)

    def new_weight(self, _x, _shape):
        shape = self.pick([(2, 4), (4,), (2, 1, 2)])
        self.shapes[self.weight(shape)] = shape

    def transpose(self, x, shape):
        perm = self.random.permutation(len(shape)).tolist()
        self.node("Transpose", [x], [shape[axis] for axis in perm], **({"perm": perm} if perm else {}))

    def reshape(self, x, shape):
        kept = self.random.integers(len(shape) + 1)
        rest = [int(np.prod(shape[kept:])), *[1] * self.pick([0, 1])]
        if self.random.random() < 0.5:
            target = self.ints(*[0] * kept, -1, *rest[1:])
        else:
            lead = self.node("Shape", [x], end=kept)
            target = self.node("Concat", [lead, self.ints(-1, *rest[1:])], axis=0)
        self.node("Reshape", [x, target], [*shape[:kept], *rest])

    def squeeze(self, x, shape):
        ones = [axis for axis, size in enumerate(shape) if size == 1]
        if ones and self.random.random() < 0.6:
            axis = self.pick(ones)
            self.node("Squeeze", [x, self.ints(axis - self.pick([0, len(shape)]))], np.delete(shape, axis))
        else:
            axis = self.random.integers(len(shape) + 1)
            self.node("Unsqueeze", [x, self.ints(axis)], [*shape[:axis], 1, *shape[axis:]])

    def slice(self, x, shape):
        if shape:
            axis = self.random.integers(len(shape))
            start, end, step = self.pick([(0, 2**63 - 1, 1), (-1, -(2**63), -1), (0, 1000, 1), (0, 1, 1)])
            result = [*shape[:axis], 1 if end == 1 else shape[axis], *shape[axis + 1 :]]
            self.node(
                "Slice", [x, self.ints(start), self.ints(end), self.ints(axis), self.ints(step)], result
            )

    def expand(self, x, shape):
        self.node("Expand", [self.pick([x, self.weight([])]), self.node("Shape", [x])], shape)

    def convolve(self, x, shape):
        if len(shape) >= 3 and shape[1] % BATCH:
            inputs = [
                x,
                self.weight([2, shape[1]] + [1] * (len(shape) - 2), [None]),
                *self.pick([[], [self.weight([2])]]),
            ]
            result = [shape[0], 2, *shape[2:]]
            statistics = [self.weight([2]) for _ in range(4)]
            self.node(
                "BatchNormalization", [self.node("Conv", inputs, result), *statistics], result, epsilon=0.5
            )

    def fixed_axis(self, shape):
        """One whose length is known and more than 1, or None."""
        return self.pick([axis for axis, size in enumerate(shape) if size > 1 and size % BATCH] or [None])

    def divide(self, x, shape):
        if (axis := self.fixed_axis(shape)) is None:
            return
        cut = int(self.random.integers(1, shape[axis]))
        parts = [
            self.node("Slice", [x, self.ints(start), self.ints(end), self.ints(axis)])
            for start, end in ((0, cut), (self.pick([cut, cut - shape[axis]]), 2**63 - 1))
        ]
        parts[0] = self.pick([parts[0], parts[0], self.node("Neg", [parts[0]])])
        self.node("Concat", parts[:: self.pick([1, -1])], shape, axis=axis - self.pick([0, len(shape)]))

    def pad(self, x, shape):
        if (axis := self.fixed_axis(shape)) is not None:
            pads = [0] * (2 * len(shape))
            pads[axis + self.pick([0, len(shape)])] = shape[axis]
            self.node(
                "Pad", [x, self.ints(*pads)], [size * (1 + (i == axis)) for i, size in enumerate(shape)]
            )

    def project(self, x, shape):
        if shape and shape[-1] % BATCH:
            for _ in range(self.pick([1, 1, 3])):
                result = [*shape[:-1], self.pick([2, 4])]
                product = self.node("MatMul", [x, self.weight([shape[-1], result[-1]], [None])])
                self.node(self.pick(["Add", "Add", "Mul"]), [product, self.weight(result[-1:])], result)

    def loop(self, x, shape):
        tag = f"turn{len(self.nodes)}"
        nodes = [
            helper.make_node("Identity", [f"{tag}.go"], [f"{tag}.on"]),
            helper.make_node("Shape", [self.pick([x, f"{tag}.in"])], [f"{tag}.shape"]),
            helper.make_node("Reshape", [f"{tag}.in", f"{tag}.shape"], [f"{tag}.same"], allowzero=1),
            helper.make_node("Add", [f"{tag}.same", x], [f"{tag}.out"]),
        ]
        types = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "on": TensorProto.BOOL}

        def declare(*names):
            return [
                helper.make_tensor_value_info(
                    f"{tag}.{name}", types.get(name, TensorProto.FLOAT), [] if name in types else None
                )
                for name in names
            ]

        body = helper.make_graph(nodes, tag, declare("i", "go", "in"), declare("on", "out"))
        self.node("Loop", [self.constant(np.array(self.pick([0, 2]))), "", x], shape, body=body)

    def branch(self, x, shape):
        def body(op):
            output = helper.make_tensor_value_info(f"inner{len(self.nodes)}", TensorProto.FLOAT, None)
            return helper.make_graph([helper.make_node(op, [x], [output.name])], op, [], [output])

        condition = self.pick(["c", self.constant(np.array(self.pick([True, False])))])
        self.node("If", [condition], shape, then_branch=body("Relu"), else_branch=body("Identity"))

    def model(self, steps):
        moves = [self.unary, self.cast, self.binary, self.new_weight, self.slice, self.expand, self.convolve]
        moves += [self.divide, self.pad, self.project, self.loop, self.binary]
        moves += [self.branch, *[self.transpose, self.reshape, self.squeeze] * 2]
        for _ in range(steps):
            x = self.pick(list(self.shapes)[-3:])
            self.pick(moves)(x, self.shapes[x])
        outputs = [name for name in list(self.shapes)[1:-1] if self.random.random() < 0.2] + list(
            self.shapes
        )[-1:]

        def declare(name, dims):
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, dims)

        inputs = [
            declare("x", ["n", *self.shapes["x"][1:]]),
            helper.make_tensor_value_info("c", TensorProto.BOOL, []),
        ]
        results = [declare(name, [None] * len(self.shapes[name])) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
