"""A strict stand-in for TensorRT's runtime, which computes a plan's ONNX graph with the oracle.

Enums, callback base classes and the plugin registry are those of the real TensorRT-RTX module.
"""

import ctypes
import hashlib
import json
import math
from itertools import product

import numpy as np
import tensorrt_rtx as rtx

from tests.doubles.cuda import module
from trt_pipeline.graph.flow import Flow
from trt_pipeline.graph.model import all_nodes
from trt_pipeline.oracle.session import OracleError, Session

_DTYPES = {"float32": "FLOAT", "float16": "HALF", "bfloat16": "BF16", "float8_e4m3fn": "FP8"}
_DATA_DEPENDENT = ("NonZero", "NonMaxSuppression")
#: More than the driver's own alignment, so that an allocator has to honour it.
_ALIGNMENT = 512
_ACTIVATION_BYTES = 100
_USER_MANAGED = rtx.ExecutionContextAllocationStrategy.USER_MANAGED
_EAGER = rtx.DynamicShapesKernelSpecializationStrategy.EAGER


def tensorrt_module(gpu):
    members = {name: getattr(rtx, name) for name in dir(rtx) if not name.startswith("_")}

    def init_libnvinfer_plugins(logger, namespace):
        gpu.standard_plugins = True

    stand_ins = {"Runtime": lambda logger: Runtime(gpu, logger), "init_libnvinfer_plugins": init_libnvinfer_plugins}
    return module("tensorrt_rtx", **members | stand_ins)


class Strict:
    """Like a pybind11 object, it refuses attributes that it does not have."""

    def __init__(self, gpu, **attributes):
        vars(self).update(attributes, gpu=gpu, require=gpu.require)
        gpu.alive.add(self)

    def __setattr__(self, name, value):
        self.require(hasattr(self, name), f"{type(self).__name__} has no attribute {name}")
        vars(self)[name] = value


class Runtime(Strict):
    def __init__(self, gpu, logger):
        gpu.enter("Runtime")
        super().__init__(gpu, logger=logger, real=rtx.Runtime(logger), engine_host_code_allowed=False)

    def get_plugin_registry(self):
        return self.real.get_plugin_registry()

    def deserialize_cuda_engine(self, plan):
        self.gpu.enter("deserialize_cuda_engine")
        model, record = self.gpu.plans.get(hashlib.sha256(plan).hexdigest(), (None, None))
        if model is None:
            return self.fail("Serialization assertion header.magicTag == kEXPECTED_MAGIC_TAG failed", None)
        if record.backend == "rtx" and self.gpu.info.architecture not in record.gpus:
            return self.fail("The engine cannot run on this GPU", None)
        if record.standard_plugins and not self.gpu.standard_plugins:
            return self.fail("Cannot find plugin", None)
        if any(library.embedded for library in record.plugins):
            if not self.engine_host_code_allowed:
                return self.fail("Cannot deserialize engine with host code, which is not allowed", None)
        elif record.plugins and not self.get_plugin_registry().all_creators:
            return self.fail("Cannot find plugin", None)
        return Engine(self, model, record)

    def fail(self, message, result):
        self.logger.log(rtx.ILogger.Severity.ERROR, message)
        return result


class Engine(Strict):
    def __init__(self, runtime, model, record):
        flow = Flow(model)
        unknown = flow.downstream(tensor for node in flow.find(*_DATA_DEPENDENT) for tensor in node.outputs)
        specs = {spec.name: spec for spec in (*record.inputs, *record.outputs)}
        super().__init__(
            runtime.gpu,
            runtime=runtime,
            record=record,
            model=model,
            specs=specs,
            aliases={node.outputs[0].name: node.inputs[0].name for node in flow.find("TensorScatter")},
            device_memory_size_v2=_ACTIVATION_BYTES,
            num_io_tensors=len(specs),
            num_optimization_profiles=len(record.profiles),
            session=Session(model, threads=1),
            layers=[kernel.name for kernel in record.kernels] or [node.name for node in model.graph.nodes],
            capturable=not any(node.op in ("Loop", "If", *_DATA_DEPENDENT) for node in all_nodes(model.graph)),
            data_dependent={spec.name for spec in record.outputs if spec.name in unknown and -1 in spec.shape},
            last=(None, None),
        )

    def get_tensor_name(self, index):
        return list(self.specs)[index]

    def get_tensor_dtype(self, name):
        dtype = self.specs[name].dtype
        return getattr(rtx.DataType, _DTYPES.get(dtype, dtype.upper()))

    def get_tensor_shape(self, name):
        return rtx.Dims(list(self.specs[name].shape))

    def get_tensor_mode(self, name):
        return rtx.TensorIOMode.INPUT if self.specs[name] in self.record.inputs else rtx.TensorIOMode.OUTPUT

    def get_tensor_location(self, name):
        return rtx.TensorLocation.HOST if name in self.gpu.host_tensors else rtx.TensorLocation.DEVICE

    def create_runtime_config(self):
        self.require(self.record.backend == "rtx", "classic TensorRT 10.3 has no runtime config")
        return IRuntimeConfig(self.gpu)

    def create_execution_context(self, settings):
        gpu = self.gpu
        gpu.enter("create_execution_context")
        if sum(isinstance(item, ExecutionContext) for item in gpu.alive) >= gpu.max_contexts:
            return self.runtime.fail("Error Code 2: OutOfMemory", None)
        settings = settings if isinstance(settings, IRuntimeConfig) else IRuntimeConfig(gpu, strategy=settings)
        if gpu.plans_require_user_allocation and settings.strategy != _USER_MANAGED:
            return self.runtime.fail("Engine was built with BuilderFlag::kREQUIRE_USER_ALLOCATION", None)
        return ExecutionContext(self, settings)

    def compute(self, shapes, contents):
        """Remembers the last result, since a benchmark asks for it thousands of times."""
        if self.last[0] != (shapes, contents):
            feeds = {n: np.frombuffer(raw, self.specs[n].dtype).reshape(shapes[n]) for n, raw in contents.items()}
            self.last = (shapes, contents), self.session.run(feeds)
        return self.last[1]

    def nbytes(self, name, shape):
        return math.prod(shape) * np.dtype(self.specs[name].dtype).itemsize


class IRuntimeConfig(Strict):
    def __init__(self, gpu, strategy=None):
        super().__init__(gpu, dynamic_shapes_kernel_specialization_strategy=None, strategy=strategy, cache=None)
        vars(self).update(cuda_graph_strategy=rtx.CudaGraphStrategy.DISABLED)

    def set_execution_context_allocation_strategy(self, strategy):
        self.strategy = strategy

    def create_runtime_cache(self):
        return IRuntimeCache(self.gpu, kernels=set())

    def set_runtime_cache(self, cache):
        self.cache = cache
        return True


class IRuntimeCache(Strict):
    """As documented, it refuses what another GPU or driver wrote. A damaged blob is never to be risked."""

    def serialize(self):
        return json.dumps([self.gpu.info.model_dump(), sorted(self.kernels)]).encode()

    def deserialize(self, blob):
        self.gpu.enter("deserialising a runtime cache")
        self.require(blob.startswith(b"[{") and blob.endswith(b"]]"), "a damaged runtime cache reaches TensorRT")
        info, kernels = json.loads(blob)
        if info != self.gpu.info.model_dump():
            return False
        self.kernels.update(kernels)
        return True


class ExecutionContext(Strict):
    def __init__(self, engine, settings):
        super().__init__(engine.gpu, engine=engine, fail=engine.runtime.fail, profiler=None, users=0, stream=None)
        vars(self).update(profile=0, shapes={}, output_shapes=None, addresses={}, allocators={}, warm=False)
        #: `changes` counts what would void a CUDA graph.
        vars(self).update(settings=settings, activations=None, changes=0)
        vars(self).update(nvtx_verbosity=rtx.ProfilingVerbosity.DETAILED)  # inherited from the plan
        self._compile("general")

    def set_device_memory(self, memory, size):
        self._change("the memory for activations")
        self.require(size >= _ACTIVATION_BYTES, "the memory for activations is undersized")
        self.activations = self.gpu.locate(memory, size, "the memory for activations")

    def set_optimization_profile_async(self, index, stream):
        self._change("the profile")
        self.require(stream in self.gpu.streams and 0 <= index < len(self.engine.record.profiles), "no such profile")
        self.profile, self.shapes, self.output_shapes = index, {}, None

    def set_input_shape(self, name, shape):
        self._change("a shape")
        if not self.engine.record.profiles[self.profile][name].admits(shape):
            return self.fail(f"Set dimension {list(shape)} for tensor {name} does not satisfy any profile", False)
        if self.shapes.get(name) != tuple(shape):
            self.shapes, self.output_shapes, self.warm = self.shapes | {name: tuple(shape)}, None, False
        return True

    def infer_shapes(self):
        missing = [spec.name for spec in self.engine.record.inputs if spec.name not in self.shapes]
        if not missing and self.output_shapes is None:
            zeros = {name: bytes(self.engine.nbytes(name, shape)) for name, shape in self.shapes.items()}
            try:
                self.output_shapes = {name: v.shape for name, v in self.engine.compute(self.shapes, zeros).items()}
            except OracleError as error:
                raise self.fail("Shape mismatch", RuntimeError("infer_shapes error")) from error
        return missing + [name for name in self.gpu.host_tensors if name not in self.addresses]

    def get_tensor_shape(self, name):
        self.require(
            set(self.infer_shapes()) <= self.gpu.host_tensors,
            "an output's shape is asked for while an input's is unset",
        )
        shape = self.engine.specs[name].shape if name in self.engine.data_dependent else self.output_shapes[name]
        return rtx.Dims(list(shape))

    def set_tensor_address(self, name, memory):
        self._change("an address")
        self.require(memory and (name in self.gpu.host_tensors or memory % 256 == 0), f"{name} has a bad address")
        self.addresses[name] = memory
        return name in self.engine.specs

    def set_output_allocator(self, name, allocator):
        self.require(isinstance(allocator, rtx.IOutputAllocator), "an allocator is not an IOutputAllocator")
        self.allocators[name] = allocator
        return True

    def is_stream_capturable(self, stream):
        self.require(self.engine.record.backend == "rtx", "only TensorRT-RTX has is_stream_capturable")
        self.require(not self.infer_shapes(), "is_stream_capturable is about the next run, whose shapes are unset")
        return self.engine.capturable and stream in self.gpu.streams

    def execute_async_v3(self, handle):
        gpu, engine = self.gpu, self.engine
        gpu.enter("execute_async_v3")
        self.require(handle in gpu.streams, "the engine runs on the default stream")
        self.require(not self.users or handle == self.stream, "one context runs on two streams at once")
        self.require(not self.infer_shapes(), "the engine runs with an unset shape")
        self.require(engine.data_dependent <= set(self.allocators), "a data-dependent output has no allocator")
        stream, self.stream = gpu.streams[handle], handle
        self.require(self.activations or self.settings.strategy != _USER_MANAGED, "the context has no device memory")
        self.require(self.nvtx_verbosity != rtx.ProfilingVerbosity.DETAILED, "detailed NVTX markers slow every launch")
        # Unless it is eager, TensorRT-RTX compiles a shape's kernels in the background of that shape's first run.
        if self.warm or self.settings.dynamic_shapes_kernel_specialization_strategy == _EAGER:
            self._compile(str(self.shapes))
        own_graph = self.settings.cuda_graph_strategy == rtx.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE and engine.capturable
        self.require(not (own_graph and self.profiler), "a profiler sees nothing inside TensorRT-RTX's CUDA graph")
        self.require(not (own_graph and stream.blocking), "a capture keeps other threads from the default stream")
        replayed = own_graph and self.warm  # it never captures a shape's first run
        gpu.graph_launches += replayed
        if stream.captured is not None:
            self.require(engine.record.backend != "rtx", "only TensorRT-RTX knows when its kernels are final")
            self.require(self.warm, "a capture starts before the shapes have run once")
            if not engine.capturable:
                stream.invalidated = True
                return self.fail("operation not permitted when stream is capturing", False)
        self.warm = True

        shapes, addresses = self.shapes, dict(self.addresses)
        for output, name in product(addresses.keys() - shapes.keys(), shapes):
            is_alias, shares = engine.aliases.get(output) == name, addresses[output] == addresses.get(name)
            self.require(shares or not is_alias, f"{output} is written in place, and lacks the address of {name}")
            self.require(is_alias or not shares, f"{output} has the address of {name}, and is not its alias")
        sources = {name: self._memory(name, addresses, shape) for name, shape in shapes.items()}
        sizes = dict(self.output_shapes)

        def outputs():
            contents = {name: memory.read(engine.nbytes(name, shapes[name]), name) for name, memory in sources.items()}
            return engine.compute(shapes, contents)

        if engine.data_dependent:
            stream.synchronize()
            sizes = {name: values.shape for name, values in outputs().items()}
            if not all(self._allocate(name, sizes[name], addresses, handle) for name in engine.data_dependent):
                return self.fail("The output allocator returned null", False)
        targets = {name: self._memory(name, addresses, shape) for name, shape in sizes.items()}

        changes = self.changes

        def run():
            self.require(changes == self.changes, "a CUDA graph is launched after its context has changed")
            self.require(all(m.address in gpu.allocations for m in used[1:]), "a CUDA graph uses freed memory")
            gpu.fault = gpu.next_fault
            for name, values in outputs().items():
                if name in gpu.host_tensors:
                    ctypes.memmove(addresses[name], values.tobytes(), values.nbytes)
                else:
                    targets[name].content = values.tobytes()

        milliseconds = gpu.latency_ms(shapes) * gpu.slowdown(engine.model, engine.record.profiles[self.profile])
        used = [self, *filter(None, (self.activations, *sources.values(), *targets.values()))]
        in_graph = replayed or stream.captured is not None
        stream.submit(run, used, "compute", milliseconds * (1 if in_graph else gpu.launch_penalty))
        gpu.runs.append((self.profile, shapes))
        if self.profiler:
            for layer in engine.layers:
                self.profiler.report_layer_time(layer, milliseconds / len(engine.layers))
        return True

    def _change(self, what):
        self.gpu.enter(f"setting {what}")
        self.require(not self.users, f"{what} changes while the engine runs")
        self.changes += 1

    def _compile(self, kernels):
        cache = self.settings.cache
        if self.engine.record.backend == "rtx" and not (cache and kernels in cache.kernels):
            self.gpu.compilations += 1
            if cache:
                cache.kernels.add(kernels)

    def _memory(self, name, addresses, shape):
        self.require(name in addresses, f"{name} has no address")
        if name in self.gpu.host_tensors:
            self.require(addresses[name] >> 40 not in [a >> 40 for a in self.gpu.allocations], f"{name} is on the GPU")
            return None
        return self.gpu.locate(addresses[name], self.engine.nbytes(name, shape), f"the buffer of {name}")

    def _allocate(self, name, shape, addresses, handle):
        size = self.engine.nbytes(name, shape)
        address = self.allocators[name].reallocate_output_async(name, 0, size, _ALIGNMENT, handle)
        self.require(address % _ALIGNMENT == 0, "an allocator ignores the alignment")
        addresses[name] = address
        self.allocators[name].notify_shape(name, rtx.Dims(list(shape)))
        return address
