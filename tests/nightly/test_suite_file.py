from pathlib import Path

import pytest

from trt_pipeline import InputError, load_recipe
from trt_pipeline.nightly.local import is_of_type
from trt_pipeline.nightly.suite_file import file_name, load_suite

CONFIGS = Path(__file__).parents[2] / "configs"


def load(tmp_path, text):
    (tmp_path / "suite.yaml").write_text(text)
    return load_suite(tmp_path / "suite.yaml")[1]


def test_recipes_variants_and_gpus_multiply(tmp_path):
    jobs = load(
        tmp_path,
        """
        gpus: [L4, T4]
        timeout: 2m
        gates: {latency: 5%, plan_size: 20%}
        variants: {fp16: {precision: fp16}, plain: }
        recipes:
          - models/a.yaml
          - recipe: b.yaml
            gpus: H100
            timeout: 30
            set: {name: "1e3"}
            gates: {plan_size: 0.1}
            variants: [{x: {batch: {max: 2}}}, {y: {}}]
        """,
    )
    names = "a/fp16@L4 a/fp16@T4 a/plain@L4 a/plain@T4 b/fp16-x-y@H100 b/plain-x-y@H100"
    assert [job.name for job in jobs] == names.split()
    assert (jobs[0].recipe, jobs[0].timeout, jobs[4].timeout) == (tmp_path / "models/a.yaml", 120, 30)
    assert jobs[4].overrides == ('name="1e3"', 'precision="fp16"', 'batch={"max": 2}')
    assert (jobs[4].thresholds.latency, jobs[4].thresholds.plan_size) == (0.05, 0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("recipes: [a.yaml]\ntimout: 3", r'suite.yaml:2: unknown key "timout". Did you mean "timeout"'),
        ("recipes: [a.yaml]\ntimeout: soon", r"suite.yaml:2: .* not a duration"),
        ("recipes: [a.yaml]\nversion: 2", r"suite.yaml:2: version"),
        ("recipes:\n- a/m.yaml\n- b/M.yaml", r'suite.yaml:3: two jobs are called "M/default"'),
        ("recipes: []", r"suite.yaml:1: recipes"),
        ("source: {onnx: a.onnx}", "is a recipe, not a suite"),
        ("recipes: [a.yaml]\nvariants: [" + "{a: {}, b: {}}, " * 40 + "]", "more than 2000 jobs"),
    ],
)
def test_mistakes_name_their_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_any_name_gets_a_folder_of_its_own_inside_the_output():
    names = ["a_b", "a/b", "a b", "..", ".", "../a", "é", "è", "x" * 300, "x" * 301, "a.failed"]
    folders = [file_name(name) for name in names]
    assert len(set(folders)) == len(names)
    assert not any("/" in folder or folder.startswith(".") or folder.endswith(".failed") for folder in folders)


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("nightly*.yaml")), ids=lambda path: path.name)
def test_every_job_of_the_example_suites_is_a_distinct_valid_recipe(path):
    jobs = load_suite(path)[1]
    assert len({(load_recipe(job.recipe, job.overrides).model_dump_json(), job.gpu) for job in jobs}) == len(jobs)


@pytest.mark.parametrize(
    ("name", "gpu_type", "fits"),
    [
        ("NVIDIA L4", "L4", True),
        ("NVIDIA L40S", "L4", False),
        ("NVIDIA A100-SXM4-40GB", "A100-40G", True),
        ("NVIDIA A100-SXM4-40GB", "A10", False),
        ("NVIDIA GeForce RTX 5090", "GeForce-RTX-5090", True),
    ],
)
def test_gpu_types_match_whole_words(name, gpu_type, fits):
    assert is_of_type(name, gpu_type) is fits
