import pyg_hep

model = pyg_hep.load_model("epic-showers")
showers = model.generate(momentum=[5, 20, 100], theta=17, seed=1)
for shower in showers.to_data_list():
    cells = shower["cell"]
    print(f"{shower.momentum.item():.0f} GeV: {len(cells.x)} cells, {cells.x.sum():.3f} GeV seen")

geant4 = pyg_hep.open_dataset(pyg_hep.sample_path("calorimeter"))  # or your own file
pyg_hep.generate("gen.h5", model, like=geant4[:100])
scores = pyg_hep.evaluate(geant4[:100], "gen.h5", "scores")
print(scores["generators"]["gen"]["strong_classifier"])
pyg_hep.show(geant4, event=0, out="shower.png", model=model)

model = pyg_hep.train_model("showers", geant4[100:], "mine", steps=20)
print(model.grid, model.particles.limits())
pyg_hep.generate("mine.h5", "mine", momentum=20, events=10)
