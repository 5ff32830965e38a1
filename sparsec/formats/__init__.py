"""Storage formats as data: levels, and a map from dimensions to levels."""
