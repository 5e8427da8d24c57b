import pyg_hep

events = pyg_hep.open_dataset(pyg_hep.sample_path("nova"))  # or your own file
print(pyg_hep.info(events))
print(events[0])  # a HeteroData with the views xz and yz

tried = events[:100]
pyg_hep.predict(tried, "pred.h5")
scores = pyg_hep.evaluate(tried, "pred.h5", "scores")
print(scores["ovr_auc"], scores["segmentation_accuracy"])
pyg_hep.show(events, event=0, out="event.png")

import h5py

with h5py.File("pred.h5") as file:
    prongs, classes = file["prongs"][:], list(file.attrs["classes"])
muons = prongs[prongs["class_probability"][:, classes.index("muon")] > 0.8]
print(len(muons), "muons; the first starts at", muons["start"][0])

classes = {"track": ["muon", "proton", "pion"], "shower": ["electron", "photon"]}
events = pyg_hep.open_dataset(pyg_hep.sample_path("nova"), classes=classes)
model = pyg_hep.train_model("hpst", events[100:], "mine", init="nova-hpst", steps=20)

pyg_hep.predict(events[:100], "pred.h5", model)  # events that it did not train on
print(pyg_hep.evaluate(events[:100], "pred.h5")["class_accuracy"])
