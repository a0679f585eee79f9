"""Raw text and lists of words as documents, with character offsets."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from g2g.errors import InputError
from g2g.formats.document import Document, Sentence, Word, copy_document

Text = str | Sequence[str] | Sequence[Sequence[str]] | Document


def read(lines: Iterable[str], file: str) -> Iterator[Document]:
    yield split("".join(lines))


def split(text: str) -> Document:
    """A blank line always ends a sentence, and a single line break does not."""
    from syntok import segmenter  # Only raw text needs it.
    from syntok.tokenizer import Tokenizer

    tokenizer = Tokenizer(emit_hyphen_or_underscore_sep=True, replace_not_contraction=False)
    sentences = []
    for offset, paragraph in segmenter.preprocess_with_offsets(text):
        for tokens in segmenter.segment(tokenizer.tokenize(paragraph, offset)):
            if words := _rejoined([(token.offset, token.value) for token in tokens if token.value]):
                sentences.append(Sentence(words))
    return Document(sentences, text)


def _rejoined(tokens: list[tuple[int, str]]) -> list[Word]:
    """The splitter also cuts at capitals, at combining marks and before an abbreviation's full stop."""

    def is_wordlike(character: str) -> bool:
        return unicodedata.category(character)[0] in "LMN" or character in "\u00ad\u200c\u200d"

    last_word = max((i for i, (_, form) in enumerate(tokens) if is_wordlike(form[0])), default=0)
    words: list[Word] = []
    for index, (start, form) in enumerate(tokens):
        is_clitic = form.lower() in ("n't", "n\u2019t")
        goes_on = (is_wordlike(form[0]) and not is_clitic) or (form == "." and index < last_word)
        if words and words[-1].end == start and is_wordlike(words[-1].form[-1]) and goes_on:
            words[-1].form, words[-1].end = words[-1].form + form, start + len(form)
        else:
            words.append(Word(form, start, start + len(form)))
    return words


def as_document(given: Text) -> Document:
    """A new document, which may be annotated without changing what was given."""
    if isinstance(given, Document):
        return copy_document(given)
    if isinstance(given, str):
        return split(given)
    if not isinstance(given, Sequence) or isinstance(given, bytes):
        raise TypeError(
            f"expected text, sentences as lists of words, or a Document, got {type(given).__name__}"
        )
    if not given or not all(isinstance(item, str) for item in given):
        return _join(given)
    if spaced := [item for item in given if " " in item]:
        raise InputError(
            f"{spaced[0]!r} may be a word or a text: pass [words] for one sentence, or texts to predict_many"
        )
    return _join([given])


def _join(sentences: Sequence[Sequence[object]]) -> Document:
    """Its text has a space between words and a line for each sentence."""
    document, lines, offset = Document([]), [], 0
    for number, forms in enumerate(sentences, 1):
        if isinstance(forms, str) or not isinstance(forms, Sequence):
            raise TypeError(f"sentence {number}: expected a list of words, got {forms!r}")
        words = []
        for form in forms:
            if not isinstance(form, str):
                raise TypeError(f"sentence {number}: expected each word to be a string, got {form!r}")
            words.append(Word(form, offset, offset + len(form)))
            offset += len(form) + 1
        offset += not words
        lines.append(" ".join(word.form for word in words))
        document.sentences.append(Sentence(words))
    document.text = "\n".join(lines)
    return document
