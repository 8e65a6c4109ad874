"""Build an ONNX graph from NumPy arrays. No other module imports onnx."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fastboost.arrays import Array

try:
    from onnx import AttributeProto, ModelProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs onnx: pip install onnx") from error

_IR_VERSION = 10
_ML = "ai.onnx.ml"
_OPSETS = {"": 21, _ML: 5}  # the first with trees that give float64
_ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")
_MOST_BYTES = 2**31 - 1  # in a protobuf message


class Graph:
    """A value is known by its name. Those made here never clash with the `reserved`."""

    def __init__(self, reserved: Collection[str]) -> None:
        self._model = ModelProto(ir_version=_IR_VERSION, producer_name="fastboost")
        self._model.opset_import.extend(helper.make_opsetid(*item) for item in _OPSETS.items())
        self._graph = self._model.graph
        self._graph.name = "fastboost"
        self._taken = set(reserved)
        self._n_bytes = 0

    def input(self, name: str, dtype: Any, width: int) -> None:
        self._graph.input.append(_described(name, dtype, [width]))

    def output(self, name: str, value: str, dtype: Any, row_shape: Sequence[int]) -> None:
        name = self._free(name)
        self._graph.node.add(op_type="Identity", input=[value], output=[name])
        self._graph.output.append(_described(name, dtype, row_shape))

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, or numbers. See `several` for the attributes."""
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        """Add an operator with this many outputs.

        An array of int64 or booleans becomes a list, unless the attribute's name ends in `_tensor`.
        """
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        outputs = [self._free(f"{operator}_{len(self._taken)}") for _ in range(count)]
        domain = _ML if operator in _ML_OPERATORS else ""
        node = self._graph.node.add(op_type=operator, domain=domain, input=names, output=outputs)
        for name, value in attributes.items():
            if not isinstance(value, np.ndarray):
                node.attribute.append(helper.make_attribute(name, value))
            elif value.dtype in (np.int64, np.bool_) and not name.endswith("_tensor"):
                # The helper would take many times as long, as it checks the type of each.
                ints = value.astype(np.int64).tolist()
                node.attribute.add(name=name, type=AttributeProto.INTS, ints=ints)
            else:
                tensor = numpy_helper.from_array(value)
                node.attribute.add(name=name, type=AttributeProto.TENSOR, t=tensor)
            self._count(node.attribute[-1])
        return outputs

    def constant(self, values: Any) -> str:
        name = self._free(f"constant_{len(self._taken)}")
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        self._count(self._graph.initializer[-1])
        return name

    def cast(self, value: str, dtype: Any) -> str:
        return self.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def look_up(self, value: str, keys: Array, found: Array, default: Any) -> str:
        if len(keys) == 1:  # onnxruntime 1.25 cannot load a tensor attribute of one string
            keys, found = keys.repeat(2), found.repeat(2)
        absent = np.array([default], found.dtype)
        return self.add(
            "LabelEncoder", value, keys_tensor=keys, values_tensor=found, default_tensor=absent
        )

    def finish(self) -> ModelProto:
        return self._model

    def _free(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _count(self, part: Any) -> None:
        self._n_bytes += part.ByteSize()
        if self._n_bytes > _MOST_BYTES:
            raise ValueError("An ONNX model holds at most 2 GiB. Fit fewer or smaller trees.")


def _described(name: str, dtype: Any, row_shape: Sequence[int]) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, [None, *row_shape])
