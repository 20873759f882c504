"""Which codecs serve a norm on this CPU."""

from fastknn.core.codecs.codec import Codec
from fastknn.core.codecs.float32 import L1Gaps, LInfGaps, Products
from fastknn.core.codecs.int8_avx2 import Int8Avx2
from fastknn.core.codecs.int8_neon import Int8Neon
from fastknn.core.codecs.int8_vnni import Int8Vnni
from fastknn.core.norms import L1, L2, LInf, Norm
from fastknn.runtime.cpu import LEVEL

# Each 8-bit codec, the fastest first, with the instruction set that it needs.
INT8_BY_FEATURE: dict[str, Codec] = {
    "avx512vnni": Int8Vnni(),
    "avx2": Int8Avx2(),
    "dotprod": Int8Neon(),
}
_USABLE = [codec for feature, codec in INT8_BY_FEATURE.items() if feature in LEVEL.features]
_BY_NORM: dict[type[Norm], list[Codec]] = {
    L2: [*_USABLE[:1], Products()],
    L1: [L1Gaps()],
    LInf: [LInfGaps()],
}


def codecs_for(norm: Norm) -> list[Codec]:
    """The fastest first, and the most precise last."""
    return _BY_NORM[type(norm)]
