"""Subwords against each tokenizer's own on the running text, and the loading of encoders."""

import json
import pickle
import random
import shutil
import string

import numpy as np
import pytest
import sentencepiece
import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer

from relshot.episodes import BenchError, Instance, Span
from relshot.episodes.text import aligned, as_text, at_offsets, from_marked
from relshot.methods.backbone import BackboneSettings
from relshot.methods.marking import Marker
from relshot.methods.passages import Reader
from relshot.methods.pretrained import load_pretrained

TEXTS = [
    "一种太阳能电池, 包括LED灯。",
    "The cat's (old) mat, 10,000km away; it sat.",
    "Two  spaces,\na line\tand 30°C 😀 naïve",
    "zero \u200b width, a\x0bb and 龘龘 unknown",
]
KINDS = ["wordpiece", "byte_level", "unigram"]
BERT_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ROBERTA_SPECIAL_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
MARKER_NAMES = {-1: "<h>", -2: "</h>", -3: "<t>", -4: "</t>"}
MODEL_SIZE = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def build_vocabulary(entries):
    return {entry: index for index, entry in enumerate(dict.fromkeys(entries))}


def save_encoder(directory, tokenizer, config=None):
    tokenizer.save_pretrained(directory)
    config = config or hf.BertConfig(vocab_size=len(tokenizer), **MODEL_SIZE)
    hf.AutoModel.from_config(config).save_pretrained(directory)
    return str(directory)


def encode_text(tokenizer, text):
    return tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids


def mark_instance(tokenizer, instance):
    ids = Marker(tokenizer)([instance], 999)[0].ids.tolist()
    return " ".join(MARKER_NAMES.get(i) or tokenizer.convert_ids_to_tokens(i) for i in ids)


@pytest.fixture(scope="module")
def tokenizers():
    characters = sorted(set("".join(TEXTS) + string.printable) - set("龘" + string.whitespace))
    entries = [*BERT_SPECIAL_TOKENS, *characters, *(f"##{c}" for c in characters), "000k"]
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(TEXTS, 330, 1, False, ROBERTA_SPECIAL_TOKENS)
    model = json.loads(bpe.to_str())["model"]
    words = ["▁", *characters, "一种", "太阳能", "电池", "▁The", "▁cat", "▁mat,"]
    scores = [(token, 0.0) for token in ROBERTA_SPECIAL_TOKENS] + [(word, -2.0) for word in words]
    return {
        "wordpiece": hf.BertTokenizer(build_vocabulary(entries), do_lower_case=False),
        "byte_level": hf.RobertaTokenizer(model["vocab"], list(map(tuple, model["merges"]))),
        "unigram": hf.XLMRobertaTokenizer(scores),
    }


@pytest.fixture(scope="module")
def directories(tokenizers, tmp_path_factory):
    return {kind: save_encoder(tmp_path_factory.mktemp(kind), tokenizers[kind]) for kind in KINDS}


@pytest.mark.parametrize("kind", KINDS)
def test_marked_subwords_equal_running_text_and_enclose_entities(tokenizers, kind):
    tokenizer, rng = tokenizers[kind], random.Random(0)
    marker = Marker(tokenizer)
    for text in TEXTS * 25:
        offsets = [index for index, character in enumerate(text) if character.isalnum()]
        spans = [sorted(rng.choices(offsets, k=2)) for _ in range(2)]
        spans = [Span(first, last + 1) for first, last in spans]
        [marked] = marker([at_offsets(text, *spans)], 999)
        expected = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        assert marked.ids[marked.ids >= 0].tolist() == expected.input_ids
        positions = np.flatnonzero(marked.ids >= 0)
        for span, (opening, closing) in zip(spans, marked.markers.reshape(2, 2), strict=True):
            for position, (start, end) in zip(positions, expected.offset_mapping, strict=True):
                if text[start:end].strip():
                    overlaps_entity = start < span.end and span.start < end
                    assert (opening < position < closing) == overlaps_entity


def test_chinese_token_lists_are_joined_without_spaces(tokenizers):
    expected = "▁ 一种 <h> 太阳能 </h> <t> 电池 </t> L E D 。"
    characters = Instance(tuple("一种太阳能电池LED。"), Span(2, 5), Span(5, 7))
    words = Instance(("一种", "太阳能", "电池", "LED", "。"), Span(1, 2), Span(2, 3))
    assert mark_instance(tokenizers["unigram"], characters) == expected
    assert mark_instance(tokenizers["unigram"], words) == expected


def test_tokens_within_one_subword_share_its_owner(tokenizers):
    marker, instance = Marker(tokenizers["unigram"]), from_marked("<e1>太阳</e1>能<e2>电池</e2>")
    assert marker([instance], 99)[0].words.tolist() == [-1, 0, 0, -2, -3, 3, -4]
    assert marker.get_owner_tokens(instance).tolist() == [0, 0, 0, 3, 3]


def test_isolated_chinese_character_has_no_word_prefix(tokenizers):
    tokenizer = tokenizers["unigram"]
    expected = [[tokenizer.convert_tokens_to_ids(token)] for token in ("电", "▁cat")]
    assert Marker(tokenizer).pieces(["电", "cat"]) == expected


def test_sentences_that_differ_in_whitespace_are_cached_separately(tokenizers):
    tokenizer, texts = tokenizers["byte_level"], ["a b, c", "a b , c"]
    instances = [at_offsets(text, Span(0, 1), Span(2, 3)) for text in texts]
    assert instances[0].digest == instances[1].digest
    assert instances[0] == Instance(("a", "b", ",", "c"), Span(0, 1), Span(1, 2))
    marked = Marker(tokenizer)(pickle.loads(pickle.dumps(instances)), 99)
    assert [row.ids[row.ids >= 0].tolist() for row in marked] == encode_text(tokenizer, texts)


@pytest.mark.parametrize("kind", KINDS)
def test_special_token_spellings_stay_text(tokenizers, directories, kind):
    tokenizer = tokenizers[kind]
    text = "a b" + " ".join(tokenizer.all_special_tokens)
    marker = Marker(tokenizer)
    [marked] = marker([at_offsets(text, Span(0, 1), Span(2, 3))], 999)
    [passage] = Reader(BackboneSettings(encoder=directories[kind])).passages(as_text(text))
    word_ids = [index for ids in marker.pieces(text.split()) for index in ids]
    for ids in marked.ids[marked.ids >= 0].tolist(), passage.pieces.tolist(), word_ids:
        assert set(ids).isdisjoint(tokenizer.all_special_ids)
        assert tokenizer.decode(ids).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize("kind", KINDS)
def test_passage_subwords_equal_running_text(tokenizers, directories, kind):
    reader = Reader(BackboneSettings(encoder=directories[kind]))
    for text in TEXTS:
        [passage] = reader.passages(as_text(text))
        assert passage.pieces.tolist() == encode_text(tokenizers[kind], text)
        assert passage.end == len(as_text(text).words)
    assert reader.passages(as_text("")) == []


def test_passages_of_a_chinese_token_list_have_no_spaces(tokenizers, directories):
    reader = Reader(BackboneSettings(encoder=directories["unigram"]))
    [passage] = reader.passages(aligned(list("太阳能电池"), None))
    assert passage.pieces.tolist() == encode_text(tokenizers["unigram"], "太阳能电池")


def test_windows_keep_each_word_aligned_with_its_shared_subword(tokenizers, directories):
    reader = Reader(BackboneSettings(encoder=directories["unigram"], max_length=9))
    text = as_text("".join(random.Random(0).choices(["一种", "太阳能", "电池", "灯"], k=60)))
    passages = reader.passages(text)
    covered = set()
    for passage in passages:
        ends = (passage.sizes - passage.overlaps).cumsum()
        assert ends[-1] == len(passage.pieces) <= 9
        subwords = tokenizers["unigram"].convert_ids_to_tokens(passage.pieces[ends - 1].tolist())
        characters = text.string[passage.first : passage.end]
        assert all(c in subword for c, subword in zip(characters, subwords, strict=True))
        covered.update(range(passage.first, passage.end))
    assert covered == set(range(len(text.words)))


def test_words_of_one_subword_have_distinct_states_that_pool_to_its_state(tokenizers, directories):
    reader = Reader(BackboneSettings(encoder=directories["unigram"])).eval()
    texts = ["灯", "灯太阳能灯电池"]
    words = reader([reader.passages(as_text(text))[0] for text in texts], "amax").words[1]
    inputs = tokenizers["unigram"](texts[1], return_tensors="pt")
    expected = reader.model(**inputs).last_hidden_state[0]  # <s> ▁ 灯 太阳能 灯 电池 </s>
    actual = torch.stack([words[1:4].amax(0), words[4], words[5:].amax(0)])
    torch.testing.assert_close(actual, expected[3:6])
    assert torch.pdist(words[1:4]).min() > 1


@pytest.mark.parametrize(
    ("vocabulary", "files", "expected"),
    [
        (["Paris", "paris"], ["vocab.txt"], "Paris"),
        (["Paris", "paris"], ["tokenizer.json"], "Paris"),
        (["Paris", "paris"], ["vocab.txt", "empty_config"], "Paris"),
        (["Paris", "paris"], ["vocab.txt", "lowercase_config"], "paris"),
        (["[E1]", "paris"], ["vocab.txt"], "paris"),
    ],
)
def test_casing_follows_the_checkpoint(tmp_path, vocabulary, files, expected):
    entries = [*BERT_SPECIAL_TOKENS, *vocabulary]
    save_encoder(tmp_path, hf.BertTokenizer(build_vocabulary(entries), do_lower_case=False))
    (tmp_path / "tokenizer_config.json").unlink()
    if "vocab.txt" in files:
        (tmp_path / "tokenizer.json").unlink()
        (tmp_path / "vocab.txt").write_text("\n".join(entries))
    for name, config in ("empty_config", {}), ("lowercase_config", {"do_lower_case": True}):
        if name in files:
            (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert load_pretrained(str(tmp_path))[0].tokenize("Paris") == [expected]


def test_checkpoint_with_only_a_sentencepiece_model_loads(tmp_path):
    model_path = tmp_path / "sentencepiece.bpe.model"
    with model_path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS),
            model_writer=file,
            vocab_size=80,
            hard_vocab_limit=False,
            minloglevel=2,
        )
    hf.XLMRobertaModel(hf.XLMRobertaConfig(vocab_size=90, **MODEL_SIZE)).save_pretrained(tmp_path)
    expected = sentencepiece.SentencePieceProcessor(str(model_path)).encode(TEXTS[0], out_type=str)
    instance = at_offsets(TEXTS[0], Span(0, 2), Span(2, 5))
    actual = mark_instance(load_pretrained(str(tmp_path))[0], instance).split()
    assert [token for token in actual if token not in MARKER_NAMES.values()] == expected


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("gpt2", MODEL_SIZE),
        ("xlnet", {"d_model": 16, "n_layer": 1, "n_head": 2, "d_head": 8, "d_inner": 16}),
        ("funnel", {"d_model": 16, "block_sizes": [1], "architectures": ["FunnelModel"]}),
        ("ibert", MODEL_SIZE),
        ("bert", MODEL_SIZE | {"vocab_size": 10}),
    ],
)
def test_unsupported_architecture_raises_bench_error(tokenizers, tmp_path, model_type, options):
    tokenizer = tokenizers["wordpiece"]
    config = hf.AutoConfig.for_model(model_type, **{"vocab_size": len(tokenizer)} | options)
    with pytest.raises(BenchError, match=f"model_type '{model_type}'"):
        load_pretrained(save_encoder(tmp_path, tokenizer, config))


def test_corrupt_tokenizer_file_raises_bench_error(directories, tmp_path):
    directory = shutil.copytree(directories["unigram"], tmp_path / "copy")
    (directory / "tokenizer.json").write_text('{"model": 1}')
    with pytest.raises(BenchError):
        load_pretrained(str(directory))
