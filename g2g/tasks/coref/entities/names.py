"""What a book shows of each of its names, and of the pairs of names that may be one entity's."""

import difflib
import itertools
from collections import Counter, defaultdict

import numpy as np

from g2g.formats.coref.word_classes import Gender
from g2g.tasks.coref.entities.chains import Chains
from g2g.tasks.coref.entities.mentions import NARRATOR, Described, Kind, Reading
from g2g.tasks.coref.entities.text import Text

NUM_TRAITS, NUM_PAIR_FEATURES = 12, 58
_PARTS = 24  # into which the book is cut, to compare where two names occur
_MOST_RELATED = 12  # of each kind: the commonest names that share a word, and so on
_TAG_REACH = 3  # words after a quotation


class Names:
    """Names are numbered commonest first. `tallies` [names, 11] add up over an entity's names."""

    def __init__(self, text: Text, reading: Reading, mentions: Described, chains: Chains) -> None:
        self.keys, count = mentions.names, len(mentions.names)
        self.titles = [frozenset(key) & text.classes.titles for key in self.keys]
        self.words = [[x for x in key if x not in text.classes.titles] or [*key] for key in self.keys]
        is_name = mentions.name >= 0
        name, first, last = mentions.name[is_name], reading.first[is_name], reading.last[is_name]
        self.count = np.bincount(name, minlength=count)
        self.gender = np.zeros(count, dtype=np.int64)  # by its title
        self.gender[name] = mentions.gender[is_name]

        is_word = np.array([form[:1].isalpha() for form in ("", *text.forms, "")])
        calls = text.is_quoted[first] & ~is_word[first] & ~is_word[last + 2]
        speaks = (
            ~text.is_quoted[first] & (text.since_quote[first] <= _TAG_REACH) & (text.turn[first] % 2 == 1)
        )
        has_article = np.array([form.islower() for form in text.forms])[first]
        is_pronoun = (mentions.kind == Kind.PRONOUN)[:, None] & (chains.name >= 0)
        by_pronoun = np.zeros((count, len(Gender)))
        gender = np.broadcast_to(mentions.gender[:, None], is_pronoun.shape)
        np.add.at(by_pronoun, (chains.name[is_pronoun], gender[is_pronoun]), chains.probability[is_pronoun])
        flags = calls, speaks, text.is_quoted[first], has_article, mentions.kind[is_name] == Kind.NARRATOR
        by_title = [self.count * (self.gender == own) for own in (Gender.MALE, Gender.FEMALE)]
        by_flag = [np.bincount(name, flag, count) for flag in flags]
        self.tallies = np.stack([self.count, *by_flag, *by_title, *by_pronoun.T[1:4]], 1)
        self.traits = traits(self.tallies)

        places = np.zeros((count, _PARTS))
        np.add.at(places, (name, first * _PARTS // len(text)), 1)
        self._places = np.sqrt(places / self.count[:, None])
        self._links = _pair_sums(name[:, None], chains.name[is_name], chains.probability[is_name])
        self._together = _met(text.sentence[first], name, text.sentence[first], name, [0])
        turn = text.turn[first]
        self._answers = _met(turn[calls], name[calls], turn[speaks], name[speaks], [-2, 2])
        self._calls_own = _met(turn[calls], name[calls], turn[speaks], name[speaks], [0])
        self._by_word = defaultdict[str, list[int]](list)
        for number, words in enumerate(self.words):
            for word in {*words, *(f"{word[:3]}-" for word in words)}:
                self._by_word[word].append(number)

    def __len__(self) -> int:
        return len(self.keys)

    def related(self, name: int) -> set[int]:
        """The commoner names with which it may be one entity."""
        groups = [self._by_word[each] for word in self.words[name] for each in (word, f"{word[:3]}-")]
        groups += [[other for other, _ in own[name].most_common()] for own in (self._links, self._answers)]
        groups.append(list(range(_MOST_RELATED)))
        return {other for group in groups for other in group[:_MOST_RELATED] if other < name}

    def features(self, a: int, b: int) -> list[float]:
        """Of the name `a` and the commoner `b`."""
        x, y, is_narrator = self.words[a], self.words[b], NARRATOR in (self.keys[a], self.keys[b])
        shared = {*x} & {*y}
        spelling = max(difflib.SequenceMatcher(None, u, v).ratio() for u in x for v in y)
        prefix = max(_shared_letters(u, v) for u in x for v in y)
        rivals = sum(self.count[self._by_word[word]].sum() for word in shared) / max(len(shared), 1)
        called = [1 + self.tallies[name, 1] for name in (a, b)]
        (male, female), (other_male, other_female) = self.traits[a, :2], self.traits[b, :2]
        return [
            *(
                x == y,
                {*x} < {*y},
                {*y} < {*x},
                bool(shared),
                bool(shared) and len(shared) < min(len(x), len(y)),
            ),
            *(x[0] == y[0], x[-1] == y[-1], x[0] == y[-1], x[-1] == y[0], len(x) > 1, len(y) > 1),
            *(bool(self.titles[a]), bool(self.titles[b]), bool(self.titles[a] & self.titles[b])),
            bool(self.titles[a] and self.titles[b]) and not self.titles[a] & self.titles[b],
            *(spelling, spelling * (not shared), min(prefix, 5) / 5 * (not shared), is_narrator),
            self.count[b] / (rivals - self.count[a]) if shared else 0.0,
            *(male * other_male + female * other_female, male * other_female + female * other_male),
            self._places[a] @ self._places[b],
            *(self._links[a][b] / self.count[a], self._links[b][a] / self.count[b]),
            *(np.log1p(self._together[a][b]) / 2, self._together[a][b] / (1 + self.count[a])),
            *(self._answers[a][b] / called[0], self._answers[b][a] / called[1]),
            np.log1p(self._answers[a][b] + self._answers[b][a]) / 2,
            *(self._calls_own[a][b] / called[0], self._calls_own[b][a] / called[1]),
            self._answers[a][b] / (1 + self._answers[a].total()),
            np.log(self.count[b] / self.count[a]) / 4,
            *self.traits[a],
            *self.traits[b],
        ]


def traits(tallies: np.ndarray) -> np.ndarray:
    """[names or entities, NUM_TRAITS]. The first two are the chances that it is male, and female."""
    count, calls, speaks, quoted, with_article, as_narrator, mr, mrs, he, she, they = tallies.T
    evidence = 3 * (mr + mrs) + he + she + they
    columns = [
        *((3 * title + pronoun) / (1 + evidence) for title, pronoun in ((mr, he), (mrs, she))),
        they / (1 + evidence),
        ((he + she) / (1 + count)).clip(max=2),
        *(own / (1 + count) for own in (calls, speaks, quoted, with_article, mr + mrs)),
        as_narrator > 0,
        np.log1p(count) / 4,
        np.log1p(count) / 4 - np.log1p(count.max(initial=0)) / 4,
    ]
    return np.stack(columns, 1).astype(np.float32)


def _shared_letters(a: str, b: str) -> int:
    """At their beginning."""
    return len([*itertools.takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))])


def _pair_sums(a: np.ndarray, b: np.ndarray, weight: np.ndarray) -> dict[int, Counter[int]]:
    sums: dict[int, Counter[int]] = defaultdict(Counter)
    for x, y, own in zip(*(each.ravel().tolist() for each in np.broadcast_arrays(a, b, weight)), strict=True):
        if y >= 0:
            sums[x][y] += own
    return sums


def _met(
    place: np.ndarray, name: np.ndarray, other_place: np.ndarray, other: np.ndarray, offsets: list[int]
) -> dict[int, Counter[int]]:
    """How often each name stands at one of `offsets` from each other name."""
    there = defaultdict[int, list[int]](list)
    for at, own in zip(other_place.tolist(), other.tolist(), strict=True):
        there[at].append(own)
    counts: dict[int, Counter[int]] = defaultdict(Counter)
    for at, own in zip(place.tolist(), name.tolist(), strict=True):
        counts[own].update(
            {each for offset in offsets for each in there.get(at + offset, ())[:_MOST_RELATED]}
        )
    return counts
