"""One peer's quantisation of one model, with its defaults. `benchmarks.quantization` runs this in the peers' venv.

python quantization_peers.py modelopt|onnxruntime int8|fp8 MODEL SAMPLES.npz OUTPUT
"""

import sys

import numpy as np


def modelopt(precision: str, model: str, samples: dict[str, np.ndarray], output: str) -> None:
    from modelopt.onnx.quantization import quantize

    quantize(model, precision, calibration_data=samples, calibration_eps=["cpu"], output_path=output, log_level="ERROR")


def onnxruntime(precision: str, model: str, samples: dict[str, np.ndarray], output: str) -> None:
    """Symmetric, with float biases, and only the inputs of layers: its defaults give a graph that TensorRT refuses."""
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    count = len(next(iter(samples.values())))
    batches = ({name: values[row : row + 1] for name, values in samples.items()} for row in range(count))

    class Reader(CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(batches, None)

    layers = ["Conv", "Gemm", "MatMul"]
    extras = {"ActivationSymmetric": True, "QuantizeBias": False, "OpTypesToExcludeOutputQuantization": layers}
    quantize_static(model, output, Reader(), op_types_to_quantize=layers, per_channel=True, extra_options=extras)


if __name__ == "__main__":
    peer, precision, model, samples, output = sys.argv[1:]
    {"modelopt": modelopt, "onnxruntime": onnxruntime}[peer](precision, model, dict(np.load(samples)), output)
