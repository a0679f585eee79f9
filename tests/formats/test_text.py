import random

import pytest

from g2g.formats.text import as_document


def forms(given):
    return [[word.form for word in sentence.words] for sentence in as_document(given).sentences]


def test_sentences_and_words():
    assert forms("Mr. Ode doesn't own an iPhone. Cafe\u0301s हिन्दी\nclose!\n\nno stop") == [
        ["Mr.", "Ode", "does", "n't", "own", "an", "iPhone", "."],
        ["Cafe\u0301s", "हिन्दी", "close", "!"],
        ["no", "stop"],
    ]


@pytest.mark.parametrize("seed", range(20))
def test_offsets_slice_the_text_and_no_visible_character_is_lost(seed):
    parts = [
        "a",
        "Be",
        "n't",
        "'",
        " ",
        "  ",
        "\r\n",
        "\n\n",
        ".",
        "-",
        "_",
        "😀",
        "\u0301",
        "你",
        "3",
        "(",
        "\t",
        "-\n",
    ]
    text = "".join(random.Random(seed).choices(parts, k=200))
    words = [word for sentence in as_document(text).sentences for word in sentence.words]
    assert all(text[word.start : word.end] == word.form for word in words)
    assert "".join(word.form for word in words) == "".join(text.split())


def test_lists_of_words_get_a_text_and_offsets():
    document = as_document([["New York", "sleeps"], [], ["Go"]])
    words = [word for sentence in document.sentences for word in sentence.words]
    assert [document.text[word.start : word.end] for word in words] == ["New York", "sleeps", "Go"]
    assert forms(["Cats", "sleep"]) == [["Cats", "sleep"]]
    assert forms("") == forms([]) == forms(" \n") == []


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["A text.", "Another."], "predict_many"),
        ([["a", 1]], "got 1"),
        ([["a"], "b"], "sentence 2"),
        (b"a", "bytes"),
    ],
)
def test_other_input_is_refused(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_document(given)
