"""Stand-ins for our plugins, so that the real parser and builder can be tried without TensorRT's headers.

With this folder on PYTHONPATH, the builder's process registers a creator for each operator in
$PLUGIN_FIELDS (JSON), and appends the attributes that each node is given to the file $PLUGIN_JOURNAL.
"""

import json
import os
from pathlib import Path

import numpy as np
import tensorrt_rtx as trt

FIELDS = json.loads(os.environ["PLUGIN_FIELDS"])
JOURNAL = Path(os.environ["PLUGIN_JOURNAL"])


def identify(thing, op):
    thing.plugin_version, thing.plugin_namespace = "1", "trt_pipeline"
    thing.op = op


class Plugin(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    def __init__(self, op, attributes):
        for interface in Plugin.__bases__:
            interface.__init__(self)
        identify(self, op)
        self.plugin_name, self.attributes = op, attributes
        self.num_outputs = 4 + attributes.get("sources", 0) if op == "BatchedNms" else 1

    def get_capability_interface(self, kind):
        return self

    def clone(self):
        return Plugin(self.op, self.attributes)

    def get_output_data_types(self, inputs):
        types = [trt.int32, trt.float32, trt.float32, trt.int32, trt.int32] if self.op == "BatchedNms" else inputs
        return types[: self.num_outputs]

    def get_output_shapes(self, inputs, shape_inputs, build):
        first = list(inputs[0])
        if self.op == "BatchedNms":
            rows = [first[0], build.constant(self.attributes["max_detections"])]
            shapes = [[first[0], build.constant(1)], [*rows, build.constant(4)], rows, rows, rows]
        else:
            shapes = [[*first[:3], inputs[2][3]] if self.op == "FusedAttention" else first]
        return [trt.DimsExprs(shape) for shape in shapes[: self.num_outputs]]

    def supports_format_combination(self, position, tensors, input_count):
        first = tensors[0].desc.type
        types = [first] * input_count + self.get_output_data_types([first])
        return (
            tensors[position].desc.format == trt.TensorFormat.LINEAR and tensors[position].desc.type == types[position]
        )

    def configure_plugin(self, inputs, outputs):
        pass

    def on_shape_change(self, inputs, outputs):
        pass

    def get_fields_to_serialize(self):
        return trt.PluginFieldCollection([])


class Creator(trt.IPluginCreatorV3One):
    def __init__(self, op):
        super().__init__()
        identify(self, op)
        self.name = op
        self.field_names = trt.PluginFieldCollection(
            [
                trt.PluginField(name, np.array([]), getattr(trt.PluginFieldType, kind))
                for name, kind in FIELDS[op].items()
            ]
        )

    def create_plugin(self, name, fields, phase):
        attributes = {field.name: field.data.item() if field.size == 1 else field.data.tolist() for field in fields}
        with JOURNAL.open("a") as journal:
            print(json.dumps([self.op, attributes]), file=journal)
        return Plugin(self.op, attributes)


CREATORS = [Creator(op) for op in FIELDS]
for creator in CREATORS:
    trt.get_plugin_registry().register_creator(creator, creator.plugin_namespace)
