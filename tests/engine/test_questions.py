"""Which hits are asked about, and how they look."""

from collections import Counter

import numpy as np
from skimage.draw import disk

from napari_bpt_retrieval import Collection, Mark, thumbnail
from napari_bpt_retrieval.engine.search import questions
from napari_bpt_retrieval.engine.search.retrieval.retriever import Candidates


def field(seed, count, gain=1.0):
    random, labels = np.random.default_rng(seed), np.zeros((192, 192), np.uint8)
    image = random.normal(200, 10, labels.shape)
    for value, place in enumerate(range(count), 1):
        where = disk(16 + 32 * np.array(divmod(place, 6)), random.uniform(6, 12))
        labels[where] = value
        image[where] += gain * random.uniform(800, 2000)
    return image.astype(np.uint16), labels


def test_questions_spread_over_the_images_although_one_holds_most_objects():
    fields = {f"field-{n}": field(n, 6 if n else 36) for n in range(5)}
    image, labels = fields["field-1"]
    results = Collection.from_arrays({k: v[0] for k, v in fields.items()}).search(
        image, labels == 1
    )
    for _ in range(2):  # the first answers are chosen in another way than later ones
        asked = results.questions(9)
        assert max(Counter(hit.path for hit in asked).values()) <= 4
        results = results.refine(marks=[h.mark(1 if h.probability > 0.5 else -1) for h in asked])


def test_a_sample_with_too_few_likely_hits_is_widened_only_as_far_as_needed(monkeypatch):
    fields = {f"field-{n}": field(n, 6) for n in range(48)}
    image, labels = fields["field-1"]
    collection = Collection.from_arrays({name: each[0][:40] for name, each in fields.items()})
    results = collection.search(image[:40], labels[:40] == 1)
    samples, start = [], Candidates.__init__
    monkeypatch.setattr(questions, "_SAMPLE", 3)
    monkeypatch.setattr(questions, "_ENOUGH", 30)
    monkeypatch.setattr(
        Candidates, "__init__", lambda *given: samples.append(given[3].one_file_in) or start(*given)
    )
    assert len(results.questions(5)) == 5
    assert samples[0] == 16 > samples[-1] > 1


def test_the_thumbnails_of_one_image_share_their_contrast():
    image, labels = field(0, 6)
    image[disk((150, 150), 9)] += 100
    faint = np.zeros_like(labels)
    faint[disk((150, 150), 9)] = 1
    results = Collection.from_arrays({"a": image}).search(image, labels == 1)
    dim, bright = (
        thumbnail(results.hits_for([Mark.from_mask("a", (), mask)])[0], 64)[32, 32, 0]
        for mask in (faint, labels == 2)
    )
    assert dim < 64 < bright
