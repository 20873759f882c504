"""What an inverted file stores."""

from typing import NamedTuple

import numpy as np

from fastknn.core.codecs.codec import Codec, Panel, RowTerms
from fastknn.core.margins import Margins
from fastknn.core.space import Space
from fastknn.engines.ivf.batch import block_cycles
from fastknn.engines.ivf.pca_prefix import PcaPrefix
from fastknn.engines.ivf.refine_codes import NO_REFINE_CODES
from fastknn.runtime.arrays import Array


class Quantiser(NamedTuple):
    """The k-means centres that divide the rows into cells: faiss's coarse quantiser."""

    centres: Array  # Blocks, of the leading columns alone.
    radii: Array
    gaps: Array  # Between each two centres; empty where that would outweigh the rows.
    estimate_terms: RowTerms  # For a tile that estimates distances, with no allowance for error.


class Cells(NamedTuple):
    """Rows, encoded cell by cell. A flat scan has no quantiser, and rules no cell out."""

    space: Space
    codec: Codec
    panel: Panel  # Of the prefixes if there are any, else of whole points.
    bound_terms: RowTerms
    quantiser: Quantiser | None = None
    prefix: PcaPrefix | None = None
    refine_codes: Array = NO_REFINE_CODES  # By id. They come with a prefix.

    @property
    def n_cells(self) -> int:
        return len(self.panel.origins)

    @property
    def block_cycles(self) -> float:
        return block_cycles(self.codec, self.panel.origins.shape[1])

    @property
    def margins(self) -> Margins:
        return self.prefix.widened(self.space.margins) if self.prefix else self.space.margins

    def renumbered(self, numbers: Array) -> Cells:
        """The same cells, with `numbers[row]` as the id of each row."""
        codes = self.refine_codes
        if len(codes):
            codes = np.zeros((numbers[-1] + 1, codes.shape[1]), codes.dtype)
            codes[numbers] = self.refine_codes
        return self._replace(
            panel=self.panel._replace(ids=numbers.take(self.panel.ids)), refine_codes=codes
        )
