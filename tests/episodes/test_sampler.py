import json
import random
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from scipy.stats import chisquare

from relshot.episodes import BenchError, FewShotTask
from relshot.episodes.corpora import read_corpus
from relshot.episodes.hashing import noise
from relshot.episodes.sampler import sample_batch, sample_episodes


def test_noise_is_splitmix64():
    # The first output of the reference generator for the seeds 0 and 1234567.
    assert noise([0, 1234567]).tolist() == [0xE220A8397B1DCDAF, 6457827717110365317]


def test_episodes_are_pinned():
    """If this fails, no stored score can be compared with a new one. Do not update the value."""
    assert FewShotTask("5w5s", "demo").reported(500).fingerprint == "b102a24db2baef41"


def test_fewrel_episodes_are_pinned(real_data):
    assert FewShotTask("5w5s", "fewrel1").reported(10_000).fingerprint == "90377a8daed94fa7"


@pytest.mark.parametrize("seed", range(25))
def test_every_episode_is_well_formed(numbered_corpus, seed):
    rng = random.Random(seed)
    ways, shots = rng.randint(2, 8), rng.randint(1, 6)
    sizes = [shots + rng.choice([1, 1, 2, 30]) for _ in range(ways + rng.randint(0, 3))]
    corpus = numbered_corpus(sizes)
    sample = sample_episodes(corpus, ways, shots, 200, seed)
    assert sample.support.shape == (200, ways, shots)
    for support, query, answer in zip(sample.support, sample.query, sample.answers, strict=True):
        assert len({query, *support.ravel()}) == ways * shots + 1
        relations = [{corpus.records[i].relation for i in row} for row in support]
        assert all(len(names) == 1 for names in relations)
        assert len(set.union(*relations)) == ways
        assert relations[answer] == {corpus.records[query].relation}


def test_an_episode_depends_on_its_number_and_seed_alone(numbered_corpus):
    corpus = numbered_corpus([20] * 12)
    np.random.seed(1)
    short = sample_episodes(corpus, 5, 5, 500, 3)
    np.random.seed(2)
    long = sample_episodes(corpus, 5, 5, 10_000, 3)
    assert (long.support[:500] == short.support).all()
    assert (long.query[:500] == short.query).all()
    assert sample_episodes(corpus, 5, 5, 500, 4).fingerprint != short.fingerprint


def test_smaller_settings_nest_in_larger_ones(numbered_corpus):
    corpus = numbered_corpus([20] * 12)
    drawn = {(n, k): sample_episodes(corpus, n, k, 300, 0) for n in (5, 10) for k in (1, 5)}
    for small, large in [
        ((5, 1), (5, 5)),
        ((5, 1), (10, 1)),
        ((5, 5), (10, 5)),
        ((10, 1), (10, 5)),
    ]:
        assert (drawn[small].query == drawn[large].query).all()
        for few, many in zip(drawn[small].support, drawn[large].support, strict=True):
            assert set(few.ravel()) < set(many.ravel())


def test_order_and_spelling_of_the_file_do_not_matter(groups, write, tmp_path):
    content = groups()
    backwards = {name: records[::-1] + records[:2] for name, records in reversed(content.items())}
    other = tmp_path / "other.json"
    other.write_bytes(json.dumps(backwards, indent=2).replace("\n", "\r\n").encode("utf-8-sig"))
    corpora = read_corpus(write("clean.json", content)), read_corpus(other)
    assert len({sample_episodes(corpus, 5, 2, 100, 0).fingerprint for corpus in corpora}) == 1
    assert corpora[1].duplicates == 16


def test_a_query_never_meets_a_copy_of_itself(groups, write):
    content = groups(relations=5, size=4)
    content["r0"] += content["r0"]
    content["r1"].append(content["r2"][0])
    corpus = read_corpus(write("copies.json", content))
    assert (corpus.duplicates, corpus.conflicts) == (4, 1)
    sample = sample_episodes(corpus, 5, 2, 2000, 0)
    for support, query in zip(sample.support, sample.query, strict=True):
        assert corpus.instances[query] not in [corpus.instances[i] for i in support.ravel()]


def test_draws_are_uniform(numbered_corpus):
    sample = sample_episodes(numbered_corpus([4, 4, 4, 4]), 3, 2, 60_000, 0)
    orders = Counter(zip(map(tuple, sample.classes), sample.answers, strict=True))
    assert len(orders) == 3 * len(list(permutations(range(4), 3)))
    assert chisquare(list(orders.values())).pvalue > 0.001
    own = sample.support[np.arange(len(sample)), sample.answers]
    triples = Counter(map(tuple, np.column_stack([sample.query, own])))
    assert len(triples) == 4 * 24
    assert chisquare(list(triples.values())).pvalue > 0.001


def test_order_carries_no_information(numbered_corpus):
    corpus = numbered_corpus([100] * 10)
    answers = sample_episodes(corpus, 5, 1, 20_000, 0).answers
    assert chisquare(np.bincount(5 * answers[:-1] + answers[1:])).pvalue > 0.001
    assert (np.diff(corpus.labels) == 0).mean() < 0.15  # Neighbouring indices: chance is 0.1.

    shape = {"episodes": 1, "ways": 5, "shots": 1, "queries": 5, "rotate": False}
    first = [sample_batch(corpus, **shape, seed=0, index=i).answers[0] for i in range(500)]
    assert chisquare(np.bincount(first)).pvalue > 0.001


@pytest.mark.parametrize("rotate", [False, True])
def test_training_batches(numbered_corpus, rotate):
    corpus = numbered_corpus([9] * 7)
    shape = {"episodes": 2, "ways": 3, "shots": 2, "queries": 6, "rotate": rotate}
    batch = sample_batch(corpus, **shape, seed=1, index=5)
    assert batch.support.shape == (12 * (4 if rotate else 1), 3, 2)
    assert len(batch.episodes.used) <= 2 * 3 * 4
    assert not (batch.support == batch.query[:, None, None]).any()
    assert (batch.classes[np.arange(len(batch)), batch.answers] == corpus.labels[batch.query]).all()
    assert sample_batch(corpus, **shape, seed=1, index=5).fingerprint == batch.fingerprint
    assert sample_batch(corpus, **shape, seed=1, index=6).fingerprint != batch.fingerprint


def test_too_little_data_names_the_class_and_the_numbers(numbered_corpus):
    with pytest.raises(BenchError, match=r"'r02' of numbers has 5 distinct .* need 6"):
        sample_episodes(numbered_corpus([9, 9, 5, 9, 9]), 5, 5, 1, 0)
    with pytest.raises(BenchError, match="has 4 relations, and 5-way episodes need 5"):
        sample_episodes(numbered_corpus([9] * 4), 5, 1, 1, 0)
