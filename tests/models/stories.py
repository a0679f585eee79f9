"""A generated corpus with coreference: two people, each named and then called he or she."""

import random

from g2g.formats.coref.brackets import clusters_of
from g2g.formats.document import Document
from g2g.formats.text import as_document

PEOPLE = {"he": ["boy", "captain"], "she": ["girl", "queen"]}
WORDS = ["the", "he", "she", "boy", "captain", "girl", "queen", "laughed", "left", "saw", "rain", "fell"]


def story(seed, sentences=8) -> Document:
    rng, texts, clusters = random.Random(seed), [], {"he": [], "she": [], "rain": []}
    nouns = {pronoun: rng.choice(own) for pronoun, own in PEOPLE.items()}
    for _ in range(sentences):
        who, at = rng.choice([*PEOPLE, *PEOPLE, "rain"]), sum(map(len, texts))
        if who == "rain":
            texts.append(["rain", "fell", "."])
            continue
        subject = [who] if clusters[who] and rng.random() < 0.7 else ["the", nouns[who]]
        clusters[who].append((at, at + len(subject)))
        texts.append([*subject, rng.choice(["laughed", "left"]), "."])
    document = as_document(texts)
    document.name, document.clusters = f"story-{seed}", clusters_of(document, clusters.values())
    return document
