"""Cuts a corpus into portions that other processes can read on their own."""

import copy
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from t5torchdata.parallel import in_threads
from t5torchdata.sources.base import BLOCK_BYTES, Reject
from t5torchdata.sources.corpus import Corpus, Span
from t5torchdata.vocab.base import Encoded, Vocabulary


class Portion(NamedTuple):
    corpus: Corpus  # With only the sources that the spans need, so that it is cheap to send.
    spans: list[Span]

    @property
    def extent(self) -> int:
        return sum(span.high - span.low for span in self.spans)

    def encoded(
        self, vocabulary: Vocabulary, reject: Reject, threads: int = 1
    ) -> Iterator[Encoded]:
        """Its documents in order, some at a time."""
        blocks = itertools.chain.from_iterable(map(self.corpus.blocks, self.spans))
        texts = self.corpus.documents(blocks, reject)
        return in_threads(vocabulary.encode_documents, texts, threads)


def portion(corpus: Corpus, spans: list[Span]) -> Portion:
    narrowed = copy.copy(corpus)
    narrowed.sources = [corpus.sources[span.source] for span in spans]
    return Portion(narrowed, [span._replace(source=index) for index, span in enumerate(spans)])


def portions(corpus: Corpus, size: int) -> list[Portion]:
    """Of about `size` bytes, in order. Small files are joined, and seekable ones are cut."""
    size = max(size, 8 * BLOCK_BYTES)
    groups: list[list[Span]] = []
    filled = size
    for span in itertools.starmap(Span, corpus.spans(size).tolist()):
        if filled + span.high - span.low > size:
            groups.append([])
            filled = 0
        groups[-1].append(span)
        filled += span.high - span.low
    return [portion(corpus, spans) for spans in groups]
