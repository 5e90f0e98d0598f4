"""Linear algebra on sparse and dense rows: weight tiles, products, distances, top-k and column statistics."""
