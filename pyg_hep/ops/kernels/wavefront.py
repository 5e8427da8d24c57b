"""The sampling loop of the `voxels` design. `models.generation.voxels.drawing` defines it.

Showers go through in tiles, with one in each lane of a vector. The voxels that pass the screen are
few, so they are collected from all lanes into tiles of their own.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyg_hep.ops.kernels.runtime import kernel
from pyg_hep.ops.kernels.tiles import TILE_ROWS, multiply, rectify
from pyg_hep.ops.kernels.vector import full, load, store

__all__ = ["Front", "Layer", "Network", "Showers", "draw_images"]


class Layer(NamedTuple):
    """A linear layer. The bias of a first layer has a row for each voxel."""

    weight: NDArray
    bias: NDArray


class Network(NamedTuple):
    """The layers of `VoxelNetwork`, and the limits of its mixture."""

    overview: Layer
    context_hidden: Layer
    context_output: Layer
    screen_first: Layer
    screen_output: Layer
    first: Layer
    hidden: Layer
    output: Layer
    log_widths: tuple[float, float]
    max_level: float


class Front(NamedTuple):
    """The tables of `Wavefront`, with a row for each voxel."""

    pool_count: int
    step_sizes: NDArray
    order: NDArray
    seen: NDArray
    filled: NDArray
    layer: NDArray
    overview: NDArray


class Showers(NamedTuple):
    """Each has a row for each shower. The random numbers are in the order of the steps."""

    total: NDArray
    contexts: NDArray
    planned: NDArray
    drift: NDArray
    """Empty if there is none."""
    uniform: NDArray
    normal: NDArray


class _Passed(NamedTuple):
    """The voxels of a step that have passed the screen."""

    rank: NDArray
    """In the order of the steps."""
    lane: NDArray
    chance: NDArray
    deposit: NDArray


@kernel
def draw_images(network: Network, front: Front, showers: Showers) -> NDArray:
    """The energy of each voxel, (showers, voxels)."""
    images = np.zeros(showers.uniform.shape, np.float32)
    room = front.step_sizes.max() * TILE_ROWS
    passed = _Passed(
        np.empty(room, np.uint32),
        np.empty(room, np.uint32),
        np.empty(room, np.float32),
        np.empty(room, np.float32),
    )
    for first in range(0, len(images), TILE_ROWS):
        lanes = min(len(images) - first, TILE_ROWS)
        energy = _tile(front.pool_count)
        level = _tile(front.pool_count + showers.planned.shape[1])
        level[front.pool_count :, :lanes] = showers.planned[first : first + lanes].T

        start = 0
        for step, size in enumerate(front.step_sizes):
            context = _context(network, front, showers, first, lanes, step, energy)
            uniform = showers.uniform[first : first + lanes]
            count = _screen(network, front, uniform, start, size, level, context, passed)
            _draw_passed(network, front, showers, first, level, context, passed, count)
            start += size

            for row in np.flatnonzero(passed.deposit[:count]):
                voxel = front.order[passed.rank[row]]
                lane = passed.lane[row]
                images[first + lane, voxel] = passed.deposit[row]
                for pool in front.filled[voxel]:
                    energy[pool, lane] += passed.deposit[row]
                    level[pool, lane] = math.log(np.float32(1) + energy[pool, lane])
    return images


@kernel
def _context(
    network: Network,
    front: Front,
    showers: Showers,
    first: int,
    lanes: int,
    step: int,
    energy: NDArray,
) -> NDArray:
    """The screen's channels, and then those of the wide network."""
    shares = _tile(len(front.overview))
    for band, pool in enumerate(front.overview):
        for lane in range(lanes):
            shares[band, lane] = energy[pool, lane] / showers.total[first + lane]
    summary = _through(network.overview, shares)
    for lane in range(lanes):
        for channel in range(len(summary)):
            summary[channel, lane] += showers.contexts[first + lane, step, channel]
    hidden = _through(network.context_hidden, rectify(summary))
    return _through(network.context_output, rectify(hidden))


@kernel
def _screen(
    network: Network,
    front: Front,
    uniform: NDArray,
    start: int,
    size: int,
    level: NDArray,
    context: NDArray,
    passed: _Passed,
) -> int:
    """Fills `passed`, but for its deposits, and returns how many rows it has."""
    weight, place = network.screen_first
    output = network.screen_output
    order = front.order
    seen = front.seen
    passed_rank, passed_lane, passed_chance, _ = passed
    levels = _tile(seen.shape[1])
    hidden = _tile(len(weight))
    chance = _tile(1)
    count = 0
    for rank in range(start, start + size):
        voxel = order[rank]
        for slot in range(len(levels)):
            store(levels, slot, load(level, seen[voxel, slot], TILE_ROWS))
        multiply(levels, weight, place[voxel], hidden)
        logit = full(output.bias[0], TILE_ROWS)
        for channel in range(len(hidden)):
            total = load(hidden, channel, TILE_ROWS) + load(context, channel, TILE_ROWS)
            logit = logit + total.maximum(0) * output.weight[0, channel]
        store(chance, 0, 1 / (1 + (0 - logit).exp()))
        # Each is written, and kept only if it passes, since a branch could not be predicted.
        for lane in range(len(uniform)):
            passed_rank[np.uint64(count)] = rank
            passed_lane[np.uint64(count)] = lane
            passed_chance[np.uint64(count)] = chance[0, lane]
            count += uniform[lane, np.uint64(rank)] < chance[0, lane]
    return count


@kernel
def _draw_passed(
    network: Network,
    front: Front,
    showers: Showers,
    first: int,
    level: NDArray,
    context: NDArray,
    passed: _Passed,
    count: int,
) -> None:
    """Fills in their deposits."""
    weight, place = network.first
    seen = front.seen
    drift = showers.drift
    wide_context = context[len(context) - len(weight) :].T.copy()
    no_bias = np.zeros(len(weight), np.float32)
    levels = _tile(seen.shape[1])
    hidden = _tile(len(weight))
    deeper = _tile(len(weight))
    outputs = _tile(len(network.output.weight))

    for start in range(0, count, TILE_ROWS):
        rows = min(count - start, TILE_ROWS)
        for row in range(rows):
            voxel = front.order[passed.rank[start + row]]
            lane = passed.lane[start + row]
            for slot in range(len(levels)):
                levels[slot, row] = level[seen[voxel, slot], lane]
        multiply(levels, weight, no_bias, hidden)
        for row in range(rows):
            voxel = front.order[passed.rank[start + row]]
            lane = passed.lane[start + row]
            for channel in range(len(hidden)):
                hidden[channel, row] += place[voxel, channel] + wide_context[lane, channel]
            for channel in range(drift.shape[2]):
                hidden[channel, row] += drift[first + lane, front.layer[voxel], channel]
        multiply(rectify(hidden), network.hidden.weight, network.hidden.bias, deeper)
        multiply(rectify(deeper), network.output.weight, network.output.bias, outputs)

        for row in range(rows):
            shower = first + passed.lane[start + row]
            rank = passed.rank[start + row]
            chance = min(1 / (1 + math.exp(-outputs[0, row])), passed.chance[start + row])
            number = showers.uniform[shower, rank] / chance
            passed.deposit[start + row] = 0
            if number < 1:
                normal = showers.normal[shower, rank]
                drawn = _from_mixture(outputs[1:, row], network.log_widths, number, normal)
                passed.deposit[start + row] = math.exp(min(drawn, network.max_level))


@kernel
def _from_mixture(
    fields: NDArray, log_widths: tuple[float, float], uniform: float, normal: float
) -> float:
    """`fields` holds the logits, the means and the log widths, and is used up."""
    components = len(fields) // 3
    highest = fields[:components].max()
    total = 0.0
    for component in range(components):
        total += math.exp(fields[component] - highest)
        fields[component] = total
    chosen = 0
    for component in range(components - 1):
        chosen += fields[component] < uniform * total
    log_width = min(max(fields[2 * components + chosen], log_widths[0]), log_widths[1])
    return abs(fields[components + chosen] + math.exp(log_width) * normal)


@kernel
def _through(layer: Layer, tile: NDArray) -> NDArray:
    out = _tile(len(layer.weight))
    multiply(tile, layer.weight, layer.bias, out)
    return out


@kernel
def _tile(columns: int) -> NDArray:
    return np.zeros((columns, TILE_ROWS), np.float32)
