"""Results as aligned text."""

import statistics
from collections.abc import Mapping
from typing import Any

__all__ = ["format_fields", "format_scores", "format_shower_scores"]

_HALVES = "Geant4, half against half"
_CLASSIFIERS = "voxel", "strong", "track"
_SHOWN_OBSERVABLES = (
    "clusters",
    "large_second_cluster",
    "secondary_tracks",
    "secondary_steep_straight_tracks",
    "secondary_outward_cosine",
    "secondary_turn_back_share",
    "incoming_detour",
    "far_halo_lone_share",
)
_LABELS = {"ovr_auc": "OVR AUC", "auc": "AUC", "adjusted_rand_index": "adjusted Rand index"}
_LABELS |= {name: f"paper's {name}" for name in ("efficiency", "purity")}


def format_fields(fields: Mapping[str, Any]) -> str:
    """One line per field."""
    width = max(len(name) for name in fields)
    return "\n".join(f"{_label(name):{width}}  {_text(value)}" for name, value in fields.items())


def format_scores(scores: Mapping[str, Any]) -> str:
    """What `evaluate` returned: the overall scores, then a table by class."""
    numbers = {name: value for name, value in scores.items() if not isinstance(value, dict | list)}
    overall = format_fields({name: n for name, n in numbers.items() if name != "format_version"})
    columns = next(iter(scores["classes"].values()))
    rows = [["class", *map(_label, columns)]]
    rows += [[name, *map(_text, row.values())] for name, row in scores["classes"].items()]
    return f"{overall}\n\n{_table(rows)}"


def format_shower_scores(scores: Mapping[str, Any]) -> str:
    """What `evaluate` returned for showers: one row per generator, under Geant4 against itself."""
    classifiers = [f"{name} AUC" for name in _CLASSIFIERS]
    rows = [["", "classified", *classifiers, "EMD GeV", "EMD voxels", "EMD z mm"]]
    for name, row in [
        (_HALVES, scores["geant4"]),
        *scores["generators"].items(),
    ]:
        results = [row[f"{classifier}_classifier"] for classifier in _CLASSIFIERS]
        aucs = [f"{r['auc']:.3f} +- {r['error']:.3f}" if r else "undefined" for r in results]
        distances = map(_text, row["voxel_emd"].values()) if "voxel_emd" in row else [""] * 3
        rows.append([name, _text(results[0]["showers"] if results[0] else 0), *aucs, *distances])
    note = "An AUC of 0.5 means that the classifier cannot tell them apart."
    parts = [_table(rows), note, _response_table(scores)]
    parts += [*_track_table(scores), *_challenge_table(scores)]
    for particle, own in scores.get("by_particle", {}).items():
        parts += [f"Showers of {particle} alone:", format_shower_scores(own)]
    return "\n\n".join(parts)


def _track_table(scores: Mapping[str, Any]) -> list[str]:
    """The means of a few observables, for the samples that have them."""
    samples = [("Geant4", scores["geant4"]), *scores["generators"].items()]
    columns = [(name, own) for name, sample in samples if (own := sample["tracks_and_clusters"])]
    rows = [["mean per shower", *(name for name, _ in columns)]]
    for key in _SHOWN_OBSERVABLES:
        means = (own[key] for _, own in columns)
        texts = (f"{m['mean']:.3f} +- {m['error']:.3f}" if m else "undefined" for m in means)
        rows.append([_label(key), *texts])
    return [_table(rows)] if len(columns) > 1 else []


def _challenge_table(scores: Mapping[str, Any]) -> list[str]:
    """The CaloChallenge's scores, if there are any."""
    rows = [["", "high-level AUC", "1000 FPD", "1000 KPD", "mean separation power"]]
    for name, sample in [(_HALVES, scores["geant4"]), *scores["generators"].items()]:
        if own := sample.get("calo_challenge"):
            auc = own["high_level_classifier"]
            distances = (own[key] for key in ("fpd", "kpd"))
            texts = [f"{1000 * d['value']:.3f} +- {1000 * d['error']:.3f}" for d in distances]
            power = statistics.mean(own["separation_power"].values())
            rows.append([name, f"{auc['auc']:.3f} +- {auc['error']:.3f}", *texts, _text(power)])
    return [_table(rows)] if len(rows) > 1 else []


def _response_table(scores: Mapping[str, Any]) -> str:
    bins = scores["geant4"]["response"]
    rows = [["momentum in GeV", *(f"{b['low_gev']:.3g} to {b['high_gev']:.3g}" for b in bins)]]
    for key, label in ("mean", "response"), ("resolution", "resolution"):
        for name, sample in [("Geant4", scores["geant4"]), *scores["generators"].items()]:
            rows.append([f"{label} of {name}", *(_text(row[key]) for row in sample["response"])])
    return _table(rows)


def _table(rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [[row[0].ljust(first), *map(str.rjust, row[1:], widths, strict=True)] for row in rows]
    return "\n".join("   ".join(line).rstrip() for line in lines)


def _label(name: str) -> str:
    return _LABELS.get(name, name.replace("_", " "))


def _text(value: Any) -> str:
    match value:
        case None:
            return "undefined"
        case dict():
            return ", ".join(f"{name} {_text(item)}" for name, item in value.items())
        case list():
            return ", ".join(map(_text, value)) or "none"
        case int() | float() if value == int(value) and (value > 1 or isinstance(value, int)):
            return f"{int(value):,}"
        case float():
            return f"{value:.4f}" if abs(value) <= 1 else f"{value:,.2f}"
    return str(value)
