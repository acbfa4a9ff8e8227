"""Text to ids and back: SentencePiece, Hugging Face and byte vocabularies."""
