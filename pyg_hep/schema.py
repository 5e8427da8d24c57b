"""Names and limits that every part of the package agrees on."""

__all__ = [
    "CELL",
    "EVENT_CLASSES",
    "EVENT_TRUTH",
    "IDENTIFIERS",
    "MAX_EVENT_HITS",
    "NOISE_CLASS",
    "NONE",
    "NOVA_CLASSES",
    "NOVA_VIEWS",
    "PRONGLESS_CLASSES",
    "WIRE_CLASSES",
    "WIRE_VIEWS",
]

CELL = "cell"
"""The node type of a shower: `pos` in mm, and `x` the energy in GeV."""

NOVA_VIEWS = ("xz", "yz")
WIRE_VIEWS = ("u", "v", "y")
NOVA_CLASSES = ("background", "muon", "electron", "proton", "photon", "pion")
WIRE_CLASSES = ("background", "muon", "pion", "kaon", "hadron", "shower", "michel", "diffuse")
"""NuGraph's labels."""

EVENT_CLASSES = ("cc_nue", "cc_numu", "nc")
EVENT_TRUTH = ("vertex", "event_class", "energy")
"""What a file may know of each interaction. Unknown values are NaN, or the class -1."""

IDENTIFIERS = ("source_file", "source_event", "run", "subrun", "cycle", "evt", "subevt")
"""What an event may have beside `event_id`. They travel into every output."""

NOISE_CLASS = "background"
"""The class of hits that the interaction did not make."""
PRONGLESS_CLASSES = (NOISE_CLASS, "diffuse")
"""Hits of these classes belong to no prong."""

NONE = -1
"""The class of an unlabelled hit, and the prong of a hit that is in none."""

MAX_EVENT_HITS = 50_000
"""Readers refuse a larger event: attention over its voxels grows with their square."""
