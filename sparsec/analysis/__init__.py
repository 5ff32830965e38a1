"""Questions about blocks that change nothing: presence, domains, storage, regions and cost."""
