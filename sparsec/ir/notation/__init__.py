"""The notation IR: typed statements in which every reduction is explicit. It holds no loops."""
