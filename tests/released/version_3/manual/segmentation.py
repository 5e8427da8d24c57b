import pyg_hep
from torch_geometric.loader import DataLoader

events = pyg_hep.open_dataset(pyg_hep.sample_path("nova"))  # a path, a list or a glob
model = pyg_hep.load_model("nova-hpst")

batch = next(iter(DataLoader(events, batch_size=8)))  # or, faster: events.batch(range(8))
probability, prong = model.segment(batch)  # a row a hit: all of xz, then all of yz

event = model.annotate(batch).to_data_list()[3]  # or keep the results with their events
print(model.classes, event["xz"].class_probability, event["xz"].predicted_prong)

graph = pyg_hep.prong_graph(event)  # networkx: a node a prong, and an edge where two touch
print(graph.nodes[0]["class_name"], graph.nodes[0]["direction"], graph.edges(data=True))
