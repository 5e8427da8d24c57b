"""How the time and the memory of one event grow with its hits, on one thread.

python benchmarks/event_size.py [--exported nova.onnx argon.onnx]

A large event is made of bundled events, which are laid side by side in a square.
"""

from functools import partial
from itertools import cycle

import torch
from measure import argument_parser, median_seconds, peak_megabytes, print_table, verdict
from torch_geometric.data import HeteroData

import pyg_hep
from pyg_hep.models import Segmenter
from pyg_hep.schema import MAX_EVENT_HITS

SIZES = 2_000, 10_000, MAX_EVENT_HITS
EXPORTED_SIZES = 2_000, 20_000
MOST_EXPORTED_GROWTH = 15
SPACING = {"nova": (100.0, 80.0), "argon": (6400.0, 1400.0)}


def large_event(detector: str, model: Segmenter, hits: int) -> HeteroData:
    """Exactly that many hits, so the last of its events is cut short."""
    events = pyg_hep.open_dataset(pyg_hep.sample_path(detector))
    side = int((hits / events.sizes.mean()) ** 0.5) + 1
    parts: dict[str, list[dict[str, torch.Tensor]]] = {view: [] for view in model.views}
    for number, event in enumerate(cycle(events)):
        shift = torch.tensor(SPACING[detector]) * torch.tensor(divmod(number, side))
        for view in model.views:
            own = {name: event[view][name][:hits] for name in ("pos", "x", *model.features)}
            parts[view].append(own | {"pos": own["pos"] + shift})
            hits -= len(own["pos"])
        if not hits:
            break
    return HeteroData(
        {view: {n: torch.cat([p[n] for p in own]) for n in own[0]} for view, own in parts.items()}
    )


def exported_growth(detector: str, file: str) -> list[str]:
    """A row of the second table."""
    from exported import exported_segmenter

    model = pyg_hep.load_model(f"{detector}-hpst")
    assert isinstance(model, Segmenter)
    segment = exported_segmenter(file)
    events = [large_event(detector, model, hits) for hits in EXPORTED_SIZES]
    small, large = median_seconds([partial(segment, event) for event in events])
    met = verdict(large / small, MOST_EXPORTED_GROWTH, at_most=True)
    return [f"`{detector}-hpst`", f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.1f}", met]


def main() -> None:
    """Print a row for each bundled segmenter."""
    parser = argument_parser(__doc__)
    parser.add_argument("--exported", nargs=2, metavar="FILE", help="from `pyg-hep export`")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    for detector in SPACING:
        model = pyg_hep.load_model(f"{detector}-hpst")
        assert isinstance(model, Segmenter)
        jobs = [partial(model.reconstruct, large_event(detector, model, hits)) for hits in SIZES]
        times, memories = median_seconds(jobs), map(peak_megabytes, jobs)
        cells = (f"{t:.2f} s, {mb:.0f} MB" for t, mb in zip(times, memories, strict=True))
        rows.append([f"`{detector}-hpst`", *cells])
    print_table("Model; " + "; ".join(f"{hits:,} hits" for hits in SIZES), rows)
    if args.exported:
        rows = list(map(exported_growth, SPACING, args.exported, strict=True))
        sizes = "; ".join(f"{hits:,} hits" for hits in EXPORTED_SIZES)
        print_table(f"Exported; {sizes}; Ratio; Target", rows)


if __name__ == "__main__":
    main()
