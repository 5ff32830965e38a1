"""The front end: text becomes typed statements in which every reduction is explicit."""
