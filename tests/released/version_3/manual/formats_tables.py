import numpy as np
import pyg_hep

hits = {"event": [7, 7, 9], "view": ["xz", "yz", "xz"], "plane": [3, 3, 5], "cell": [40, 41, 2]}
events = pyg_hep.open_dataset(hits | {"value": [12.0, 30.5, 8.0]})
assert events[0]["yz"].pos.tolist() == [[3, 41]]

maps = np.zeros((10, 2, 100, 80))
maps[4, 1, 20, 30] = 9
events = pyg_hep.open_dataset({"value": maps, "label": maps > 0}, classes=["noise", "track"])
assert events[4]["yz"].y.tolist() == [1]
