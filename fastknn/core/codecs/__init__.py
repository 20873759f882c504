"""How points are encoded for a tile, and the bound on their distances that the tile gives."""
