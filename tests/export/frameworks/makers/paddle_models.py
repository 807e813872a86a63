"""Saves one small batch-1 detector in Paddle 3's format and one in Paddle 2's."""

import numpy as np
import paddle
from paddle.base.layer_helper import LayerHelper

NMS = {
    "score_threshold": 0.3,
    "nms_top_k": 100,
    "keep_top_k": 20,
    "nms_threshold": 0.5,
    "normalized": False,
    "nms_eta": 1.0,
    "background_label": -1,
}


class Detector(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = paddle.nn.Sequential(paddle.nn.Conv2D(3, 8, 8, stride=8), paddle.nn.BatchNorm2D(8))
        self.head = paddle.nn.Conv2D(8, 7, 1)

    def forward(self, image, scale_factor):
        rows = self.head(paddle.nn.functional.relu(self.stem(image))).flatten(2)
        centre, size, logits = paddle.split(rows, [2, 2, 3], axis=1)
        centre, size = 16 * centre, 4 * paddle.exp(size / 4)
        boxes = paddle.concat([centre - size, centre + size], 1).transpose([0, 2, 1])
        boxes = boxes / paddle.concat([scale_factor, scale_factor], -1).unsqueeze(1)
        scores = paddle.nn.functional.sigmoid(logits)
        detections, _, counts = paddle._C_ops.multiclass_nms3(boxes, scores, None, *NMS.values())
        return detections, counts


def operator(kind, inputs, outputs, **attrs):
    """Paddle 3's layers no longer build Paddle 2's programs."""
    helper = LayerHelper(kind)
    block = helper.main_program.global_block()
    results = {key: block.create_var(name=name, dtype="float32") for key, name in outputs.items()}
    helper.append_op(type=kind, inputs=inputs, outputs=results, attrs=attrs)
    return next(iter(results.values()))


def save_legacy():
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup):
        features = paddle.static.data("features", [1, 16, 8])
        heads = []
        for name, width in (("box", 4), ("class", 3)):
            values = np.random.default_rng(width).normal(size=(8, width)).astype(np.float32)
            initial = paddle.nn.initializer.Assign(values)
            weight = paddle.static.create_parameter([8, width], "float32", name, default_initializer=initial)
            heads.append(operator("matmul_v2", {"X": features, "Y": weight}, {"Out": f"{name}_head.tmp_0"}))
        scores = operator("sigmoid", {"X": heads[1]}, {"Out": "sigmoid_0.tmp_0"})
        outputs = {"Out": "transpose_0.tmp_0", "XShape": "transpose_0.tmp_1"}
        scores = operator("transpose2", {"X": scores}, outputs, axis=[0, 2, 1])
        outputs = {"Out": "nms.tmp_0", "Index": "nms.tmp_1", "NmsRoisNum": "nms.tmp_2"}
        detections = operator("multiclass_nms3", {"BBoxes": heads[0], "Scores": scores}, outputs, **NMS)
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)
    paddle.static.save_inference_model("legacy/model", [features], [detections], executor, program=main)


paddle.seed(0)
detector = Detector()
detector.eval()
specs = [paddle.static.InputSpec([1, 3, 32, 32], name="image"), paddle.static.InputSpec([1, 2], name="scale_factor")]
paddle.jit.save(paddle.jit.to_static(detector, input_spec=specs, full_graph=True), "detector/model")
paddle.enable_static()
with paddle.pir_utils.OldIrGuard():
    save_legacy()
