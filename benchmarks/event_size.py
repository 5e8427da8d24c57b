"""How the time and the memory of one event grow with its hits, on one thread.

python benchmarks/event_size.py

A large event is made of bundled events, which are laid side by side in a square.
"""

from functools import partial
from itertools import cycle

import torch
from measure import argument_parser, median_seconds, peak_megabytes, print_table
from torch_geometric.data import HeteroData

import pyg_hep
from pyg_hep.models import Segmenter
from pyg_hep.schema import MAX_EVENT_HITS

SIZES = 2_000, 10_000, MAX_EVENT_HITS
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


def main() -> None:
    """Print a row for each bundled segmenter."""
    argument_parser(__doc__).parse_args()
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


if __name__ == "__main__":
    main()
