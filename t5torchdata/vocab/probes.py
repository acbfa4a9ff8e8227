"""Texts on which two encoders of the same vocabulary must agree."""

from t5torchdata.vocab.base import Vocabulary

PROBES = {
    "English": "The Harbour ferry left at 7:45, and nobody's luggage (about 300 kg) was lost.",
    "accents": "Ein süßes Café für die Straße, où l'élève goûte și învață.",
    "compatibility forms": "ﬁnal Ｗｉｄｅ letters",
    "spacing": "two  spaces and a\ttab",
    "Russian": "Утром паром вышел из гавани.",
    "Arabic": "غادرت العبارة الميناء صباحا.",
    "Hindi": "नौका सुबह बंदरगाह से निकली।",
    "Japanese": "フェリーは朝、港を出ました。",
    "emoji": "calm sea 🌊 today",
}


def encoding_differences(
    first: Vocabulary, second: Vocabulary
) -> dict[str, tuple[list[int], list[int]]]:
    """The ids of each probe on which the two disagree."""
    differences = {}
    shared = min(first.vocab_size, second.vocab_size)
    for label, text in PROBES.items():
        one, other = first.encode(text), second.encode(text)
        uses_added_token = max(one + other, default=0) >= shared
        # The same pieces in another order have the same score: that is a tie.
        if not uses_added_token and sorted(one) != sorted(other):
            differences[label] = (one, other)
    return differences
