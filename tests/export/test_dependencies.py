import json
import subprocess
import sys

SURVEY = """
import json
from trt_pipeline.export.exporter.dependencies import watching

with watching() as found:
    import net
print(json.dumps(found["variables"]))
"""


def test_the_variables_that_a_factory_reads_are_found_and_not_those_of_libraries(tmp_path):
    (tmp_path / "net.py").write_text(
        "import os, tempfile\n"
        "os.getenv('WEIGHTS'), os.environ.get('WIDTH'), 'TINY' in os.environ, os.path.expandvars('$DATA/w.pt')\n"
        "tempfile.tempdir = None\n"
        "tempfile.gettempdir()"
    )
    done = subprocess.run([sys.executable, "-c", SURVEY], cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(done.stdout) == ["DATA", "TINY", "WEIGHTS", "WIDTH"]
