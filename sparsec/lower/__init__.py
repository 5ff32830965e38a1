"""Blocks become loops: here coordinates turn into positions, and domains into co-iteration."""
