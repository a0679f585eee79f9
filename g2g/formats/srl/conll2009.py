"""CoNLL-2009. Trees are the predicted ones, PHEAD and PDEPREL, if the file has them."""

from collections.abc import Iterable, Iterator

from g2g.errors import InputError
from g2g.formats import columns, conllu
from g2g.formats.document import Document, Sentence, Word, nonempty_sentences
from g2g.formats.srl import head_columns

LAYOUT = "conll2009"
_LEMMA, _HEAD, _DEPREL = 2, 8, 10  # The predicted twin of each follows it.
_FILLPRED, _PRED = 12, 13


def read(lines: Iterable[str], file: str) -> Iterator[Document]:
    return (Document([parse(block, file)]) for block in columns.blocks(columns.numbered(lines)))


def is_own(block: list[columns.Line]) -> bool:
    row = columns.split(next((line for _, line in block if not line.startswith("#")), ""))
    is_2012 = any(line.startswith("#begin document") for _, line in block)
    return not is_2012 and len(row) >= _FILLPRED and not any("*" in cell for cell in row[_HEAD:_PRED])


def parse(block: list[columns.Line], file: str) -> Sentence:
    places = [place for place, (_, line) in enumerate(block) if not line.startswith("#")]
    if not places:
        raise InputError(f"{file}:{block[0][0]}: this sentence has no words")
    rows, words = columns.table([block[place] for place in places], file), list[Word]()
    for row, place in zip(rows, places, strict=True):
        number = block[place][0]
        if len(row) < _FILLPRED:
            raise InputError(
                f"{file}:{number}: expected the 14 or more columns of CoNLL-2009, got {len(row)}"
            )
        if row[0] != str(len(words) + 1):
            raise InputError(f"{file}:{number}: expected word {len(words) + 1}, got the ID {row[0]!r}")
        lemma, head, deprel = (_predicted_or_gold(row, at) for at in (_LEMMA, _HEAD, _DEPREL))
        if head is not None and not head.isdecimal():
            raise InputError(f"{file}:{number}: expected a number or _ as HEAD, got {head!r}")
        words.append(Word(row[1], head=None if head is None else int(head), deprel=deprel, lemma=lemma))
    sentence = columns.sentence_from(words, file, LAYOUT, block, places)
    conllu.check_heads(sentence)
    if len(rows[0]) > _FILLPRED:
        marks = [[*row, "_"][_FILLPRED : _PRED + 1] for row in rows]
        senses = {
            at: None if sense in head_columns.NOTHING else sense
            for at, (fill, sense) in enumerate(marks)
            if {fill, sense} - head_columns.NOTHING
        }
        sentence.frames = head_columns.frames_of(sentence, senses, [row[_PRED + 1 :] for row in rows])
    return sentence


def _predicted_or_gold(row: list[str], at: int) -> str | None:
    return next((cell for cell in (row[at + 1], row[at]) if cell != "_"), None)


def write(documents: Iterable[Document]) -> Iterator[str]:
    return (text_of(sentence) for document in documents for sentence in nonempty_sentences([document]))


def text_of(sentence: Sentence) -> str:
    source = sentence.kept(LAYOUT)
    lines = source.word_lines if source else [_new_line(sentence, at) for at in range(len(sentence.words))]
    if sentence.frames is not None:
        marks = {frame.head: ["Y", frame.sense or "_"] for frame in sentence.frames}
        for word, roles in enumerate(head_columns.cells_of(sentence, "_")):
            lines[word] = "\t".join([*columns.split(lines[word])[:_FILLPRED], *marks.get(word, "__"), *roles])
    return "\n".join(source.rewritten(lines) if source else lines) + "\n\n"


def _new_line(sentence: Sentence, index: int) -> str:
    word = sentence.words[index]
    twice = (word.lemma, word.upos, None, word.head, word.deprel)
    cells = ["_" if value is None else str(value) for value in twice for _ in range(2)]
    return "\t".join([str(index + 1), columns.form_of(sentence, index), *cells])
