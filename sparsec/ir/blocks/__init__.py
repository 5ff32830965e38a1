"""The block IR: loops over coordinates around blocks. It holds no positions and no `while`."""
