"""The summary of a run: its keys, its figures, the assumptions that matter, and its text."""
