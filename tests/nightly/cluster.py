"""A night on a real two-node Ray cluster that loses a worker and then a node. test_fleet.py judges what it leaves.

It must run in network, mount and process namespaces of its own: `python -m tests.nightly.cluster FOLDER`.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.nightly.bundles import write_recipe
from tests.nightly.hooks import hook_path, is_gone, wait_for

SUITE = """
node_timeout: 5m
gpus: [L4, A10G]
variants: {fp32: {precision: fp32}, fp16: {precision: fp16}}
recipes: [tiny.yaml]
"""
NO_SUCH_GPU = "{node_timeout: 1s, gpus: H100, recipes: [tiny.yaml]}"
#: The first two jobs on an A10G stop in the middle of their benchmark, to be killed.
ON_NODE = """
    import atexit, json, pytest
    from tests.doubles.gpu import install
    from trt_pipeline.pipeline import gpu_stages

    def note(event):
        entry = dict(event=event, gpu=name, pid=os.getpid(), worker=os.getppid(), sees=os.listdir("{folder}/driver"))
        with open("{folder}/events", "a") as file:
            print(json.dumps(entry | dict(devices=os.environ["CUDA_VISIBLE_DEVICES"])), file=file)

    name, gpu, bench = "{gpu}", install(pytest.MonkeyPatch()), gpu_stages.bench
    gpu.info = gpu.info.model_copy(update=dict(name="Pretend " + name))
    note("start")
    atexit.register(note, "end")
    if name == "A10G" and open("{folder}/events").read().count("stuck") < 2:
        gpu_stages.bench = lambda *_: (note("stuck"), time.sleep(600))
"""
#: The driver's files are on a file system that is mounted for it alone.
ON_DRIVER = """
mount -t tmpfs none driver && cp recipe/* driver && cd driver || exit
"$0" -m trt_pipeline suite suite.yaml -o night --ray "$1" --json > printed.json; echo $? > status
"$0" -m trt_pipeline suite h100.yaml -o h100 --ray "$1"; echo $? >> status
cp -r . ../returned
"""


def keep_ray_at_home(folder):
    """Even with usage statistics off, Ray asks the clouds' metadata services where it is, and reports the opt-out."""
    (folder / "home").mkdir()
    (folder / "home/ray_bootstrap_config.yaml").write_text("{}")  # with this file, it does not ask
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    subprocess.run(["mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf"], check=True)  # in this namespace
    os.environ.update(
        HOME=str(folder / "home"),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="file:///dev/null",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # loopback, without looking for a route to the internet
        RAY_health_check_initial_delay_ms="0",
        RAY_prestart_worker_first_driver="0",
        RAY_enable_worker_prestart="0",
    )
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)


def events(folder, kind):
    lines = (folder / "events").read_text().splitlines(keepends=True)
    return [entry for line in lines if line.endswith("\n") and (entry := json.loads(line))["event"] == kind]


def main(folder):
    assert os.getpid() == 1 and not Path("/proc/net/route").read_text().splitlines()[1:]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    keep_ray_at_home(folder)
    from ray.cluster_utils import Cluster

    write_recipe(folder / "recipe")
    (folder / "recipe/suite.yaml").write_text(SUITE)
    (folder / "recipe/h100.yaml").write_text(NO_SUCH_GPU)
    (folder / "driver").mkdir()
    (folder / "events").touch()
    cluster = Cluster(shutdown_at_exit=False)

    def add_node(gpu):
        os.environ["PYTHONPATH"] = hook_path(folder / gpu, ON_NODE.format(folder=folder, gpu=gpu))
        os.environ["TRT_PIPELINE_CACHE"] = str(folder / gpu / "cache")
        return cluster.add_node(
            num_cpus=2,
            num_gpus=1,
            resources={f"accelerator_type:{gpu}": 1},
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            no_monitor=True,
            object_store_memory=100 << 20,
        )

    add_node("L4")
    second = add_node("A10G")
    driver = subprocess.Popen(
        ["unshare", "--mount", "sh", "-c", ON_DRIVER, sys.executable, cluster.address],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": "", "TRT_PIPELINE_CACHE": str(folder / "driver/cache")},
    )
    (first,) = wait_for(lambda: events(folder, "stuck"), 400)
    os.kill(first["worker"], signal.SIGKILL)
    wait_for(lambda: is_gone(first["pid"]))
    wait_for(lambda: events(folder, "stuck")[1:], 400)
    cluster.remove_node(second, allow_graceful=False)
    add_node("A10G")
    driver.wait()
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    (folder / "unroutable").write_text(counts[names.index("OutNoRoutes")])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
