"""From blocks to loops: coordinates become positions, and loops over sparse levels become merges."""
