import subprocess

import numpy as np
import onnxruntime
import pytest

import trt_pipeline
from tests.export.helpers import export, shapes
from tests.graphs import run
from tests.handover.nvinfer import Nvinfer
from tests.handover.test_deepstream import MEAN, STD
from tests.samples import samples_for
from trt_pipeline.errors import InputError
from trt_pipeline.inputs.metadata import image_config
from trt_pipeline.inputs.source import Sample
from trt_pipeline.inputs.text.source import require_tokenizer

pytestmark = [pytest.mark.exporters, pytest.mark.usefixtures("torch_python")]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def test_timm_without_weights_is_seeded(tmp_path):
    section = {"model": "test_resnet", "pretrained": False, "exporter": "torchscript", "kwargs": {"num_classes": 3}}
    images = np.ones((1, 3, 160, 160), np.float32)
    first, second = (run(export(tmp_path / name, timm=section)[0], images=images)["logits"] for name in "ab")
    assert first.shape == (1, 3) and first.any()
    np.testing.assert_array_equal(first, second)


def test_timm_name_finds_its_weights_and_labels(tmp_path):
    model, record = export(tmp_path, timm={"model": "resnet18.a1_in1k", "exporter": "torchscript"})
    config = image_config(model.metadata)
    assert (config.crop_fraction, config.interpolation, config.caveat) == (0.95, "bicubic", "")
    assert shapes(record.inputs) == {"images": (-1, 3, 224, 224)}
    assert (len(record.class_names), record.class_names[1]) == (1000, "goldfish")


def test_resnet18_in_deepstream_gives_its_own_answers(tmp_path, test_data):
    photos = sorted((test_data / "imagenet/calibration").rglob("*.*"))[:8]
    recipe = {"source": {"timm": {"model": "resnet18.a1_in1k", "exporter": "torchscript"}}, "precision": "fp32"}
    recipe |= {"batch": {"min": 1, "opt": 1, "max": 2}, "samples": {"images": photos[0].parent, "limit": 2}}
    bundle = trt_pipeline.run(trt_pipeline.Recipe.model_validate(recipe), tmp_path / "bundle", until="check")
    trt_pipeline.write_deepstream_model(bundle.path, tmp_path / "out")
    nvinfer, original = Nvinfer(tmp_path / "out"), onnxruntime.InferenceSession(bundle.path / "graphs/export.onnx")
    for frame, *_ in map(nvinfer.frame, photos):
        logits = original.run(None, {"images": np.float32((frame / 255 - MEAN) / STD).transpose(2, 0, 1)[None]})[0][0]
        name, score = nvinfer.top_class(frame)
        assert name == bundle.manifest.class_names[logits.argmax()]
        assert score == pytest.approx(1 / np.exp(logits - logits.max()).sum(), abs=1e-4)


def test_classifier_keeps_its_head_and_labels(tmp_path):
    section = {"model": "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "exporter": "torchscript"}
    model, record = export(tmp_path, huggingface=section)
    assert record.class_names == ["NEGATIVE", "POSITIVE"]
    ids = np.array([[101, 6919, 102], [101, 6659, 102]])  # "wonderful" and "terrible"
    tokenizer = require_tokenizer(samples_for(model).inputs)  # the repository has only a vocab.txt
    rows = tokenizer.encode([Sample("", text=word) for word in ("Wonderful", "terrible")], 8)
    assert [row.ids for row in rows] == ids.tolist()
    assert run(model, input_ids=ids, attention_mask=np.ones_like(ids))["logits"].argmax(1).tolist() == [1, 0]


def test_head_that_the_checkpoint_lacks_is_refused(tmp_path):
    with pytest.raises(InputError, match=r'"classifier.bias", which would stay random'):
        export(tmp_path, huggingface={"model": MINILM, "architecture": "AutoModelForSequenceClassification"})


CHECKPOINTS = """
from transformers import BertConfig, BertForTokenClassification, Wav2Vec2Config, Wav2Vec2ForCTC
small = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, vocab_size=32)
BertForTokenClassification(BertConfig(**small)).save_pretrained("no-pooler")
Wav2Vec2ForCTC(Wav2Vec2Config(**small, conv_dim=[8] * 7, mask_time_prob=0.0)).save_pretrained("no-mask-embedding")
"""


def test_weights_that_no_wanted_output_reads_may_be_missing(tmp_path, torch_python):
    subprocess.run([torch_python, "-c", CHECKPOINTS], cwd=tmp_path, check=True)

    def outputs(name, **options):
        section = {"model": str(tmp_path / name), "exporter": "torchscript", **options}
        return [spec.name for spec in export(tmp_path / f"{name}-export", huggingface=section)[1].outputs]

    assert outputs("no-pooler", architecture="AutoModel") == ["last_hidden_state"]
    assert outputs("no-mask-embedding", kwargs={"mask_time_prob": 0.1}) == ["logits"]


ENCODER_WITH_A_HEAD = """
import json, pathlib, numpy, torch, transformers
small = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, vocab_size=32)
model = transformers.RobertaForMaskedLM(transformers.RobertaConfig(**small, type_vocab_size=1)).eval()
model.save_pretrained("encoder")
steps = [{"path": "", "type": f"sentence_transformers.models.{name}"} for name in ("Transformer", "Pooling")]
pathlib.Path("encoder/modules.json").write_text(json.dumps(steps))
numpy.save("states.npy", model.roberta(torch.tensor([[3, 9, 4, 20]]))[0].detach().numpy())
"""


def test_a_sentence_encoder_gives_its_states_whatever_head_it_names(tmp_path, torch_python):
    subprocess.run([torch_python, "-c", ENCODER_WITH_A_HEAD], cwd=tmp_path, check=True)
    model, _ = export(tmp_path / "export", huggingface={"model": str(tmp_path / "encoder"), "exporter": "torchscript"})
    ids = np.array([[3, 9, 4, 20]])
    outputs = run(model, input_ids=ids, attention_mask=np.ones_like(ids))
    assert list(outputs) == ["last_hidden_state"]
    np.testing.assert_allclose(outputs["last_hidden_state"], np.load(tmp_path / "states.npy"), atol=1e-5)


END_TOKEN_CLASSIFIERS = """
import numpy, torch, transformers as T
torch.manual_seed(0)
ids = dict(vocab_size=32, d_model=16, num_labels=3, pad_token_id=0, eos_token_id=2, decoder_start_token_id=0)
small = {f"{side}coder_{key}": 2 for side in ("en", "de") for key in ("layers", "attention_heads", "ffn_dim")}
models = {
    "bart": T.BartForSequenceClassification(T.BartConfig(**ids, **small, init_std=0.5)),
    "t5": T.T5ForSequenceClassification(T.T5Config(**ids, d_kv=8, d_ff=16, num_layers=1, num_heads=2)),
}
tokens = torch.tensor([[9, 4, 2, 2, 20, 7, 2], [11, 2, 2, 13, 2, 0, 0]])
for name, model in models.items():
    model.eval().save_pretrained(name)
    numpy.savez(name, ids=tokens, logits=model(tokens, attention_mask=tokens != 0).logits.detach())
"""


def test_a_classifier_that_reads_at_its_end_token_has_fixed_sizes(tmp_path, torch_python):
    subprocess.run([torch_python, "-c", END_TOKEN_CLASSIFIERS], cwd=tmp_path, check=True)
    for name in ("bart", "t5"):
        model, _ = export(tmp_path / f"{name}-export", huggingface=str(tmp_path / name))
        ids, logits = np.load(tmp_path / f"{name}.npz").values()
        found = run(model, input_ids=ids, attention_mask=(ids != 0).astype(np.int64))["logits"]
        np.testing.assert_allclose(found, logits, atol=1e-4)
        assert "NonZero" not in {node.op for node in model.graph.nodes}


DECODER = """
import numpy, torch, transformers
torch.manual_seed(0)
config = transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=2, n_head=2, initializer_range=0.5)
model = transformers.GPT2LMHeadModel(config).eval()
model.save_pretrained("decoder")
numpy.save("logits.npy", model(torch.tensor([[3, 9, 4, 20]])).logits.detach().numpy())
"""


def test_a_decoder_with_its_cache_gives_the_logits_of_the_whole_text(tmp_path, torch_python):
    subprocess.run([torch_python, "-c", DECODER], cwd=tmp_path, check=True)
    model, record = export(tmp_path, huggingface={"model": str(tmp_path / "decoder"), "cache": True})
    cache = {spec.name: np.zeros((1, 2, 0, 8), np.float32) for spec in record.inputs if "past" in spec.name}
    for ids, places in (([3, 9, 4], [0, 1, 2]), ([20], [3])):
        mask = np.ones((1, places[-1] + 1), np.int64)
        given = run(model, input_ids=np.array([ids]), position_ids=np.array([places]), attention_mask=mask, **cache)
        np.testing.assert_allclose(given["logits"][0, 0], np.load(tmp_path / "logits.npy")[0, places[-1]], atol=1e-4)
        cache = {name: given[name.replace("past_key_values", "present")] for name in cache}
