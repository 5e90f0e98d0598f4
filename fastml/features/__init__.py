"""Feature extraction: texts, categories and dicts to sparse rows or integer codes."""
