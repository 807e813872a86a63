import pytest

from tests.graphs import parse
from tests.inputs.words import TOKENIZER
from tests.samples import samples_for
from trt_pipeline.errors import InputError
from trt_pipeline.inputs.kind import ModelInputs
from trt_pipeline.inputs.metadata import TEXT_KEY, TOKENIZER_KEY, TextConfig
from trt_pipeline.inputs.options import SampleOptions
from trt_pipeline.inputs.sample_set import SampleSet
from trt_pipeline.inputs.text.files import given_sentences, read_sentences
from trt_pipeline.inputs.text.kind import save_tokenizer
from trt_pipeline.shapes import ShapeRange

NAMES = ("input_ids", "attention_mask", "token_type_ids")


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def encoder(tokenizer=TOKENIZER, **config):
    model = parse(f"g ({', '.join(f'int32[B,L] {name}' for name in NAMES)}) => (int32[B,L] y) {{ y = Neg(input_ids) }}")
    model.header.metadata_props.add(key=TOKENIZER_KEY, value=tokenizer)
    model.header.metadata_props.add(key=TEXT_KEY, value=TextConfig(**config).model_dump_json())
    return model


def batch(path, shape, model=None, **options):
    samples = samples_for(model or encoder(), text=path, **options)
    return [values.tolist() for values in samples.batch(dict.fromkeys(NAMES, shape), 0).values()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"""a"" film, good",1.0\nbad,0.0\n'),
        ("a.csv", '\ufeffReviews, 2024\r\n\r\nid; Sentence ;LABEL;\r\n7;"""a"" film, good";1;\r\n;;;\r\n8;bad;0;\r\n'),
        ("a.tsv", 'Text\n\nlabel\ttext\n1\t"a" film, good \n\n0\tbad'),
        ("a.TSV", 'text\tlabel\n"""a"" film, good"\t1\ntext\tlabel\nbad\t0\n'),
        ("a.txt", 'text|label\n"""a"" film, good"|1\nbad|0\n'),
        ("a.jsonl", '{"text": "\\"a\\" film, good", "label": 1}\n\n{"Label": "0", "Text": "bad", "tags": []}\n'),
    ],
)
def test_tables_as_people_save_them(tmp_path, name, content):
    found = read_sentences(saved(tmp_path, name, content), labelled=True)
    assert [(sample.text, sample.label) for sample in found] == [('"a" film, good', "1"), ("bad", "0")]


def test_an_open_quote_in_a_tsv_does_not_swallow_the_next_rows(tmp_path):
    found = read_sentences(saved(tmp_path, "a.tsv", 'text\tlabel\n"good\t1\nbad"\t0\n'))
    assert [(sample.id, sample.text) for sample in found] == [("a.tsv:2", '"good'), ("a.tsv:3", 'bad"')]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "words,label\ngood,1\n",
            'a.csv:1: there is no column "text" or "sentence", only "words" and "label"',
        ),
        ("a.csv", "text,label\ngood, too,1\n", "a.csv:2: the row has 3 cells and the header 2"),
        ("a.csv", 'text,label\n"good,1\nbad,0\n', "a.csv:2: unexpected end"),
        ("a.csv", "text,label\ngood,1\nbad\n", 'a.csv:3: "bad" has no label'),
        ("a.csv", "text,stars\ngood,1\n", "label_column"),
        ("a.csv", "text,text,label\na,b,1\n", 'two columns "text"'),
        ("a.csv", "text,label\n", "has no sentences"),
        ("a.csv", "text,label\ncafé,1\n".encode("cp1252"), "Save it as UTF-8"),
        ("a.jsonl", '{"text": "good", "label": 1}\n{"text": \n', "a.jsonl:2: this is not valid JSON"),
    ],
)
def test_a_bad_table_names_its_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_sentences(saved(tmp_path, name, content), labelled=True)


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("context,question,answer", "It rains.,Is it wet?,yes it is", ("Is it wet?", "It rains.")),
        ("Query,Document,label", "rain,It rains.,1", ("rain", "It rains.")),
        ("sentence_b,sentence_a", "two,one", ("one", "two")),
        (
            "text,label_text,user,date",
            "It rains.,about the weather,Ann Lee,Mon Apr 06 22:19:45 2009",
            ("It rains.", None),
        ),
        ("qid,question,views", "q1,Is it wet?,7", ("Is it wet?", None)),
    ],
)
def test_usual_columns_are_read_as_one_text_or_a_pair(tmp_path, header, row, expected):
    (sample,) = read_sentences(saved(tmp_path, "a.csv", f"{header}\n{row}\n"))
    assert (sample.text, sample.pair) == expected


@pytest.mark.parametrize(
    "content", ["query,snippet\nrain,wet", "text,reply\nhi,今日は雨が降る", "query,document,passage\na,b,c"]
)
def test_a_second_text_is_not_dropped(tmp_path, content):
    path, columns = saved(tmp_path, "a.csv", content), content.split("\n")[0].split(",")[:2]
    with pytest.raises(InputError, match=rf"has the text columns .*\[{columns[0]}, {columns[1]}\] for pairs"):
        read_sentences(path)
    assert read_sentences(path, usual_column=columns)[0].pair
    assert read_sentences(path, columns[0])[0].pair is None


def test_a_callers_pairs():
    assert [(one.text, one.pair) for one in given_sentences("q", ["a", "b"])] == [("q", "a"), ("q", "b")]
    with pytest.raises(InputError, match="cannot pair 2 first texts with 3"):
        given_sentences(["q", "r"], ["a", "b", "c"])


def test_sentences_are_padded_and_truncated_to_the_shape(tmp_path):
    path = saved(tmp_path, "a.txt", "good\n\na bad bad bad film\n")
    ids, mask, _ = batch(path, (2, 5))
    assert (ids, mask) == ([[1, 5, 2, 3, 3], [1, 4, 6, 6, 2]], [[1, 1, 1, 0, 0], [1] * 5])
    assert batch(path, (1, 1))[0] == [[1]]


def test_the_models_configuration_is_followed(tmp_path):
    model = encoder(max_length=5, padding_side="left", lowercase=True, pad_token="[SEP]")
    assert batch(saved(tmp_path, "a.txt", "A BAD BAD BAD FILM"), (1, 6), model)[0] == [[2, 1, 4, 6, 6, 2]]


def test_pairs(tmp_path):
    ids, _, types = batch(saved(tmp_path, "a.csv", "b,a\nfilm,good\n"), (1, 6), text_column=["a", "b"])
    assert (ids, types) == ([[1, 5, 2, 7, 2, 3]], [[0, 0, 0, 1, 1, 0]])


def test_a_bundles_tokenizer_gives_batches_as_short_as_the_profile_allows(tmp_path):
    model = encoder()
    inputs = samples_for(model).inputs
    stored = ModelInputs(
        inputs.signature, SampleOptions(tokenizer=tmp_path), tokenization=save_tokenizer(inputs, tmp_path)
    )
    samples = SampleSet(stored, {"text": read_sentences(saved(tmp_path, "a.txt", "good\na good film\nbad\n"))})
    profile = dict.fromkeys(NAMES, ShapeRange(min=(1, 4), opt=(2, 8), max=(4, 16)))
    ids = [batch.feeds["input_ids"].tolist() for batch in samples.batches([profile])]
    assert ids == [[[1, 5, 2, 3, 3], [1, 4, 5, 7, 2]], [[1, 6, 2, 3]]]


def test_the_recipe_can_name_the_tokenizer(tmp_path):
    path = saved(tmp_path, "a.txt", "good")
    with pytest.raises(InputError, match=r"samples\.tokenizer"):
        batch(path, (1, 3), encoder(""))
    with pytest.raises(InputError, match=r"is not a tokenizer\.json"):
        batch(path, (1, 3), tokenizer=path)
    saved(tmp_path, "tokenizer.json", TOKENIZER)
    assert batch(path, (1, 3), encoder(""), tokenizer=tmp_path)[0] == [[1, 5, 2]]
