"""Run this folder as `python exporter JOB.json FOLDER`, with an interpreter that has the framework."""

import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

if __name__ == "__main__":
    # Load the folder as a package, off the path, so that its modules cannot shadow the user's.
    spec = spec_from_file_location("trt_pipeline_exporter", Path(sys.path.pop(0), "__init__.py").absolute())
    assert spec is not None
    sys.modules[spec.name] = module_from_spec(spec)
    import_module(f"{spec.name}.main").main(*(Path(argument).absolute() for argument in sys.argv[1:]))
