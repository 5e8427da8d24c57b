"""The ways in which a segmenter groups hits into prongs, by the name that configs use."""

from pyg_hep.models.segmentation.prong_finders.embedding import EmbeddedProngs
from pyg_hep.models.segmentation.prong_finders.finder import ProngFinder
from pyg_hep.models.segmentation.prong_finders.linked import LinkedProngs
from pyg_hep.models.segmentation.prong_finders.slots import SlotProngs

__all__ = ["PRONG_FINDERS", "ProngFinder"]

PRONG_FINDERS: dict[str, type[ProngFinder]] = {
    "linked": LinkedProngs,
    "embedding": EmbeddedProngs,
    "slots": SlotProngs,
}
